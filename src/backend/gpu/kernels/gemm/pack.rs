//! Scaling and converting operands for the tensor cores. `matmul_pack.wgsl` describes the layout.

use super::problem::{Operand, Problem, Reads};
use super::{Array, Axes, Encoder, GpuBuffer, Shader, Source, Splits, THREADS, params};
use crate::Result;
use crate::ir::{Layout, Strides, Walk};

/// As in `matmul_pack.wgsl`: the values that a thread has in flight.
const IN_FLIGHT: usize = 32;
/// Fewer threads side by side would waste a part of each transfer from memory.
const FEWEST_ALONG_K: usize = 8;
/// Across lines, more of them leave fewer workgroups. Each choice needs this many for a multiprocessor.
const ACROSS_LINES: [(usize, f64); 4] = [(32, 2.0), (16, 2.0), (8, 0.5), (4, 0.0)];

params! {
    struct Side {
        offset: usize,
        line_stride: isize,
        k_stride: isize,
        last: usize,
        lines: usize,
        padded_lines: usize,
        matrices: usize,
        first_scale: usize,
        abreast: usize,
        lines_a_group: usize,
        first_group_of_a: usize,
    }

    struct Params {
        splits: usize,
        chunk: usize,
        k: usize,
        padded_k: usize,
        batch_rank: usize,
        zero: u32,
        doubts: usize,
        sides: Array<Side> [2],
        axes: Axes,
    }
}

/// The choices of a packing, which are also its shader.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Packing {
    /// Of a slab, in halves.
    pub depth: usize,
    pub fragment: usize,
    /// Whether each value becomes two halves.
    pub is_split: bool,
    /// Whether A and B are packed. The other kind is read where it lies.
    pub sides: [bool; 2],
}

/// Packed operands, and the memory that they need.
pub(super) struct Packed {
    packing: Packing,
    splits: Splits,
    halves: [GpuBuffer; 2],
    pub scales: GpuBuffer,
}

impl Packing {
    pub fn parts(self) -> usize {
        1 + usize::from(self.is_split)
    }

    /// The steps of k in a slab.
    pub fn steps(self) -> usize {
        self.depth / self.parts()
    }

    fn matrices(self, problem: &Problem, side: usize) -> usize {
        let is_shared = problem.batch.strides[side].iter().all(|&stride| stride == 0);
        usize::from(self.sides[side]) * if is_shared { 1 } else { problem.batch.count() }
    }

    fn padded_lines(operand: &Operand) -> usize {
        operand.lines.next_multiple_of(8)
    }

    /// The halves of one matrix.
    fn matrix_size(self, problem: &Problem, side: usize) -> usize {
        let padded_k = problem.k.next_multiple_of(self.steps());
        self.parts() * padded_k * Self::padded_lines(&problem.operands[side])
    }

    pub fn bytes(self, problem: &Problem, side: usize) -> usize {
        2 * self.matrices(problem, side) * self.matrix_size(problem, side)
    }

    /// Where a side's scales start. They end where a third's would.
    fn first_scale(self, problem: &Problem, splits: Splits, side: usize) -> usize {
        let lines = |side| self.matrices(problem, side) * problem.operands[side].lines;
        splits.count * (0..side).map(lines).sum::<usize>()
    }

    /// Also zeroes `doubts`, a buffer and the words that it has, for a split.
    pub fn encode(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        splits: Splits,
        doubts: Option<(&GpuBuffer, usize)>,
    ) -> Result<Packed> {
        let halves =
            [encoder.allocate(self.bytes(problem, 0))?, encoder.allocate(self.bytes(problem, 1))?];
        let scales = encoder.allocate(4 * self.first_scale(problem, splits, 2))?;

        let width = encoder.capabilities().multiprocessors;
        let teams = [0, 1].map(|side| {
            let (operand, chunks) =
                (&problem.operands[side], self.matrices(problem, side) * splits.count);
            let groups = |lines| chunks * Self::padded_lines(operand).div_ceil(lines);
            let fills = |&(abreast, wanted): &(usize, f64)| {
                groups(4 * abreast) as f64 >= wanted * width as f64
            };
            let abreast = match operand.along_k {
                true => splits
                    .chunk
                    .div_ceil(IN_FLIGHT)
                    .next_power_of_two()
                    .clamp(FEWEST_ALONG_K, THREADS),
                false => ACROSS_LINES.into_iter().find(fills).expect("the last always does").0,
            };
            let lines = if operand.along_k { THREADS / abreast } else { 4 * abreast };
            (abreast, lines, groups(lines))
        });
        let side = |side: usize| {
            let (own, (abreast, lines_a_group, _)) = (&problem.operands[side], teams[side]);
            Side {
                offset: own.offset,
                line_stride: own.line_stride,
                k_stride: own.k_stride,
                last: own.last(),
                lines: own.lines,
                padded_lines: Self::padded_lines(own),
                matrices: self.matrices(problem, side),
                first_scale: self.first_scale(problem, splits, side),
                abreast,
                lines_a_group,
                first_group_of_a: teams[1].2,
            }
        };
        let params = Params {
            splits: splits.count,
            chunk: splits.chunk,
            k: problem.k,
            padded_k: problem.k.next_multiple_of(self.steps()),
            batch_rank: problem.batch.rank(),
            zero: 0,
            doubts: doubts.map_or(0, |(_, words)| words),
            sides: (0..2).map(side).collect(),
            axes: (&problem.batch).into(),
        };
        let outputs = [&halves[0], &halves[1], &scales].into_iter();
        encoder.dispatch(
            Pack(self, problem.reads()),
            &problem.operands.map(|operand| operand.buffer),
            &Vec::from_iter(outputs.chain(doubts.map(|(buffer, _)| buffer))),
            &params,
            teams[0].2 + teams[1].2,
        );
        Ok(Packed { packing: self, splits, halves, scales })
    }
}

impl Packed {
    /// The product of the halves, where `original` is the one that they came from.
    pub fn problem<'a>(&'a self, original: &Problem<'a>) -> Problem<'a> {
        let Self { packing, splits, .. } = *self;
        let is_batched = |side| usize::from(packing.matrices(original, side) > 1);
        let operand = |side: usize| {
            let own = original.operands[side];
            let lines = Packing::padded_lines(&own);
            let first_scale = packing.first_scale(original, splits, side);
            let packed = Operand {
                buffer: &self.halves[side],
                in_halves: true,
                offset: 0,
                line_stride: if own.along_k { packing.depth as isize } else { 1 },
                k_stride: lines as isize,
                scales: Some([first_scale, is_batched(side) * splits.count * own.lines]),
                ..own
            };
            if packing.sides[side] { packed } else { own }
        };
        let strides = [0, 1].map(|side| -> Strides {
            let size = (is_batched(side) * packing.matrix_size(original, side)) as isize;
            match packing.sides[side] {
                true => Layout::dense(&original.batch.sizes)
                    .strides
                    .iter()
                    .map(|stride| stride * size)
                    .collect(),
                false => original.batch.strides[side].clone(),
            }
        });
        Problem {
            operands: [0, 1].map(operand),
            k: if packing.is_split {
                2 * original.k.next_multiple_of(packing.steps())
            } else {
                original.k
            },
            batch: Walk::new(&original.batch.sizes, strides.iter().map(|strides| &strides[..])),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Pack(Packing, Reads);

impl Shader for Pack {
    const NAME: &str = "matmul_pack";
    type Params = Params;

    // Loads are clamped to their buffer's last position, and stores tested against the padded sizes.
    // Workgroup memory is indexed by a line of the group, of which there are at most THREADS. No
    // divisor is zero, and each loop counts to a size.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let Self(Packing { depth, fragment, is_split, sides }, reads) = *self;
        Source::new()
            .constant("DEPTH", depth)
            .constant("FRAGMENT", fragment)
            .flag("IS_SPLIT", is_split)
            .flags("IS_SCALED", sides)
            .axes()
            .operands(reads)
            .include(include_str!("scales.wgsl"))
            .include(include_str!("pack.wgsl"))
    }
}

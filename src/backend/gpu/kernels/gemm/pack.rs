//! Scaling and converting operands for the tensor cores. `pack.wgsl` describes the layout.

use super::launch::ScaleLayout;
use super::loader::{Access, LoaderParams, Loaders};
use super::problem::Problem;
use super::strided::StridedLoader;
use crate::Result;
use crate::backend::gpu::kernels::common::Splits;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Array, Axes, Shader, Source, THREADS, params};
use crate::ir::{DType, Layout, Walk};

/// As in `pack.wgsl`: the values that a thread has in flight.
const IN_FLIGHT: usize = 32;
/// Fewer threads side by side would waste a part of each transfer from memory.
const FEWEST_ALONG_K: usize = 8;
/// Threads side by side along an operand that is not k-major, and the workgroups for each
/// multiprocessor that this choice needs. More threads leave fewer workgroups.
const ACROSS_OUTER: [(usize, f64); 4] = [(32, 2.0), (16, 2.0), (8, 0.5), (4, 0.0)];

params! {
    struct Side {
        outer: usize,
        padded_outer: usize,
        matrices: usize,
        first_scale: usize,
        /// The threads side by side along memory: a power of two.
        contiguous_threads: usize,
        outer_per_workgroup: usize,
    }

    struct Params {
        splits: usize,
        chunk: usize,
        k: usize,
        padded_k: usize,
        batch_rank: usize,
        mask_words: usize,
        workgroups: usize,
        first_workgroup_of_a: usize,
        sides: Array<Side> [2],
        a: LoaderParams<0>,
        b: LoaderParams<1>,
        axes: Axes,
    }
}

impl Side {
    fn workgroups(&self, splits: Splits) -> usize {
        self.matrices * splits.count * self.padded_outer.div_ceil(self.outer_per_workgroup)
    }
}

/// The choices of a packing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Packing {
    /// Of a k-tile, in halves.
    pub depth: usize,
    /// The steps of k in a fragment.
    pub fragment: usize,
    /// Whether each value becomes two halves.
    pub is_split: bool,
    /// Whether the product must know of values that f16 holds badly.
    pub has_fallback: bool,
    /// Whether A and B are packed. If not, the tensor cores use the operand's own loader.
    pub sides: [bool; 2],
}

/// Packed operands, and their scales.
pub struct Packed {
    packing: Packing,
    splits: Splits,
    halves: [GpuBuffer; 2],
    pub scales: GpuBuffer,
}

impl Packing {
    pub fn parts(self) -> usize {
        1 + usize::from(self.is_split)
    }

    /// The steps of k in a k-tile.
    pub fn steps(self) -> usize {
        self.depth / self.parts()
    }

    fn matrices(self, problem: &Problem, side: usize) -> usize {
        let is_shared = problem.batch.strides[side].iter().all(|&stride| stride == 0);
        usize::from(self.sides[side]) * if is_shared { 1 } else { problem.batch.count() }
    }

    fn padded_outer(problem: &Problem, side: usize) -> usize {
        problem.outer[side].next_multiple_of(8)
    }

    /// The halves of one matrix.
    fn matrix_size(self, problem: &Problem, side: usize) -> usize {
        let padded_k = problem.k.next_multiple_of(self.steps());
        self.parts() * padded_k * Self::padded_outer(problem, side)
    }

    pub fn bytes(self, problem: &Problem, side: usize) -> usize {
        2 * self.matrices(problem, side) * self.matrix_size(problem, side)
    }

    /// Where a side's scales start. Side 2 gives their total.
    fn first_scale(self, problem: &Problem, splits: Splits, side: usize) -> usize {
        let count = |side| self.matrices(problem, side) * problem.outer[side];
        splits.count * (0..side).map(count).sum::<usize>()
    }

    /// How threads divide an operand among them.
    fn side(self, problem: &Problem, splits: Splits, side: usize, multiprocessors: usize) -> Side {
        let is_k_major = problem.loaders[side].is_k_major();
        let with_threads = |threads| Side {
            outer: problem.outer[side],
            padded_outer: Self::padded_outer(problem, side),
            matrices: self.matrices(problem, side),
            first_scale: self.first_scale(problem, splits, side),
            contiguous_threads: threads,
            outer_per_workgroup: if is_k_major { THREADS / threads } else { 4 * threads },
        };
        if is_k_major {
            let wanted = splits.chunk.div_ceil(IN_FLIGHT).next_power_of_two();
            return with_threads(wanted.clamp(FEWEST_ALONG_K, THREADS));
        }
        let fills = |&(threads, wanted): &(usize, f64)| {
            with_threads(threads).workgroups(splits) as f64 >= wanted * multiprocessors as f64
        };
        with_threads(ACROSS_OUTER.into_iter().find(fills).expect("the last always does").0)
    }

    /// It also zeroes any `fallback_mask`: a buffer, and its length in words.
    pub fn encode(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        splits: Splits,
        fallback_mask: Option<(&GpuBuffer, usize)>,
    ) -> Result<Packed> {
        let halves =
            [encoder.allocate(self.bytes(problem, 0))?, encoder.allocate(self.bytes(problem, 1))?];
        let scales = encoder.allocate(4 * self.first_scale(problem, splits, 2))?;

        let multiprocessors = encoder.capabilities().multiprocessors;
        let sides = [0, 1].map(|side| self.side(problem, splits, side, multiprocessors));
        let [workgroups_of_a, workgroups_of_b] = sides.each_ref().map(|own| own.workgroups(splits));
        let mut inputs = Default::default();
        let (loaders, a, b) = Loaders::bind(problem.loaders, Access::Vec4, &mut inputs);
        let params = Params {
            splits: splits.count,
            chunk: splits.chunk,
            k: problem.k,
            padded_k: problem.k.next_multiple_of(self.steps()),
            batch_rank: problem.batch.rank(),
            mask_words: fallback_mask.map_or(0, |(_, words)| words),
            workgroups: workgroups_of_a + workgroups_of_b,
            first_workgroup_of_a: workgroups_of_b,
            sides: sides.into_iter().collect(),
            a,
            b,
            axes: (&problem.batch).into(),
        };
        let shader =
            Pack { packing: self, dtypes: problem.loaders.map(|loader| loader.dtype()), loaders };
        let outputs = [&halves[0], &halves[1], &scales].into_iter();
        let outputs = Vec::from_iter(outputs.chain(fallback_mask.map(|(buffer, _)| buffer)));
        encoder.dispatch(shader, &inputs, &outputs, &params, params.workgroups);
        Ok(Packed { packing: self, splits, halves, scales })
    }
}

impl Packed {
    /// `original` is the problem that was packed, here and below.
    pub fn loaders(&self, original: &Problem) -> [StridedLoader<'_>; 2] {
        [0, 1].map(|side| {
            let is_k_major = original.loaders[side].is_k_major();
            StridedLoader {
                buffer: &self.halves[side],
                dtype: DType::F16,
                offset: 0,
                outer_stride: if is_k_major { self.packing.depth as isize } else { 1 },
                k_stride: Packing::padded_outer(original, side) as isize,
                is_k_major,
                alignment: 8,
            }
        })
    }

    pub fn scale_layout(&self, original: &Problem) -> ScaleLayout {
        let Self { packing, splits, .. } = *self;
        let is_batched = |side| usize::from(packing.matrices(original, side) > 1);
        ScaleLayout {
            first: [0, 1].map(|side| packing.first_scale(original, splits, side)),
            matrix_stride: [0, 1]
                .map(|side| is_batched(side) * splits.count * original.outer[side]),
            matrix_run: 1,
            split_stride: original.outer,
            run: [1; 2],
            period: original.outer,
        }
    }

    /// The product that the tensor cores compute. `own` are [`Self::loaders`].
    pub fn problem<'a>(&self, original: &Problem<'a>, own: &'a [StridedLoader; 2]) -> Problem<'a> {
        let packing = self.packing;
        let Problem { mut loaders, outer, k, ref batch, placement } = *original;
        let mut strides = [0, 1].map(|side| batch.strides[side].clone());
        for side in (0..2).filter(|&side| packing.sides[side]) {
            let is_batched = usize::from(packing.matrices(original, side) > 1);
            let size = (is_batched * packing.matrix_size(original, side)) as isize;
            let dense = Layout::dense(&batch.sizes);
            strides[side] = dense.strides.iter().map(|stride| stride * size).collect();
            loaders[side] = &own[side];
        }
        let k = if packing.is_split { 2 * k.next_multiple_of(packing.steps()) } else { k };
        let batch = Walk::new(&batch.sizes, strides.iter().map(|strides| &strides[..]));
        Problem { loaders, outer, k, batch, placement }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Pack {
    packing: Packing,
    dtypes: [DType; 2],
    loaders: Loaders,
}

impl Shader for Pack {
    const NAME: &str = "matmul_pack";
    type Params = Params;

    // Loaders are safe at any cursor, and stores are tested against the padded sizes. Workgroup memory
    // is indexed by a row of the workgroup, of which there are at most THREADS. No divisor is zero, and
    // each loop counts to a size.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let Packing { depth, fragment, is_split, has_fallback, sides } = self.packing;
        (self.loaders.add_to(Source::new()))
            .constant("DEPTH", depth)
            .constant("FRAGMENT_K", fragment)
            .flag("IS_SPLIT", is_split)
            .flag("HAS_FALLBACK", has_fallback)
            .flags("IS_SCALED", sides)
            .axes()
            .flags("IS_F16", self.dtypes.map(|dtype| dtype == DType::F16))
            .scales()
            .include(include_str!("pack.wgsl"))
    }
}

impl Source {
    pub fn scales(self) -> Self {
        self.include(include_str!("scales.wgsl"))
    }

    /// The flags `A_{name}` and `B_{name}`.
    pub(super) fn flags(self, name: &str, [a, b]: [bool; 2]) -> Self {
        self.flag(&format!("A_{name}"), a).flag(&format!("B_{name}"), b)
    }
}

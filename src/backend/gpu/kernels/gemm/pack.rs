//! Scaling and converting operands for the tensor cores. `pack.wgsl` describes the layout.

use smallvec::SmallVec;

use super::launch::ScaleLayout;
use super::loader::{Access, LoaderParams, Loaders};
use super::problem::Problem;
use super::strided::StridedLoader;
use crate::Result;
use crate::backend::gpu::kernels::common::Splits;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{
    Array, Axes, FIRST_OUTPUT_BINDING, Shader, Source, THREADS, params,
};
use crate::ir::{DType, Layout, Walk};

/// As in `pack.wgsl`: the values that a thread has in flight.
const IN_FLIGHT: usize = 32;
/// Fewer threads side by side would waste a part of each transfer from memory.
const FEWEST_ALONG_K: usize = 8;
/// Threads side by side along an operand that is not k-major, and the workgroups for each
/// multiprocessor that this choice needs. More threads leave fewer workgroups.
const ACROSS_OUTER: [(usize, f64); 4] = [(32, 2.0), (16, 2.0), (8, 0.5), (4, 0.0)];
/// Those of a dispatch that packs two products: for each, two operands, their halves, scales and a mask.
pub const PAIR_BINDINGS: usize = 12;

params! {
    #[derive(Clone)]
    struct Side {
        outer: usize,
        padded_outer: usize,
        matrices: usize,
        first_scale: usize,
        /// The threads side by side along memory: a power of two.
        contiguous_threads: usize,
        outer_per_workgroup: usize,
        splits: usize,
        chunk: usize,
        k: usize,
        padded_k: usize,
        first_workgroup: usize,
        /// Of its product's fallback mask.
        mask_words: usize,
    }

    struct Params {
        batch_rank: usize,
        workgroups: usize,
        sides: Array<Side> [4],
        a: LoaderParams<0>,
        b: LoaderParams<1>,
        c: LoaderParams<2>,
        d: LoaderParams<3>,
        axes: Axes,
    }
}

impl Side {
    fn workgroups(&self) -> usize {
        self.matrices * self.splits * self.padded_outer.div_ceil(self.outer_per_workgroup)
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
    /// With no tile marked.
    pub fallback_mask: Option<GpuBuffer>,
}

/// One product to pack.
pub struct Job<'a> {
    pub packing: Packing,
    pub problem: &'a Problem<'a>,
    pub splits: Splits,
    /// Of its fallback mask.
    pub mask_words: usize,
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
}

impl Job<'_> {
    /// How threads divide an operand among them.
    fn side(&self, side: usize, multiprocessors: usize) -> Side {
        let Self { packing, problem, splits, mask_words } = *self;
        let is_k_major = problem.loaders[side].is_k_major();
        let with_threads = |threads| Side {
            outer: problem.outer[side],
            padded_outer: Packing::padded_outer(problem, side),
            matrices: packing.matrices(problem, side),
            first_scale: packing.first_scale(problem, splits, side),
            contiguous_threads: threads,
            outer_per_workgroup: if is_k_major { THREADS / threads } else { 4 * threads },
            splits: splits.count,
            chunk: splits.chunk,
            k: problem.k,
            padded_k: problem.k.next_multiple_of(packing.steps()),
            first_workgroup: 0,
            mask_words,
        };
        if is_k_major {
            let wanted = splits.chunk.div_ceil(IN_FLIGHT).next_power_of_two();
            return with_threads(wanted.clamp(FEWEST_ALONG_K, THREADS));
        }
        let fills = |&(threads, wanted): &(usize, f64)| {
            with_threads(threads).workgroups() as f64 >= wanted * multiprocessors as f64
        };
        with_threads(ACROSS_OUTER.into_iter().find(fills).expect("the last always does").0)
    }

    fn allocate(&self, encoder: &mut Encoder) -> Result<Packed> {
        let Self { packing, problem, splits, mask_words } = *self;
        let [a, b] = [0, 1].map(|side| encoder.allocate(packing.bytes(problem, side)));
        let scales = encoder.allocate(4 * packing.first_scale(problem, splits, 2))?;
        let fallback_mask =
            (mask_words > 0).then(|| encoder.allocate(4 * mask_words)).transpose()?;
        Ok(Packed { packing, splits, halves: [a?, b?], scales, fallback_mask })
    }
}

/// Packs one product, or two without batches, in one dispatch. It gives nothing if no operand needs that.
pub fn encode(encoder: &mut Encoder, jobs: &[Job]) -> Result<SmallVec<[Packed; 2]>> {
    if jobs.iter().all(|job| job.packing.sides == [false; 2]) {
        return Ok(SmallVec::new());
    }
    let packed =
        jobs.iter().map(|job| job.allocate(encoder)).collect::<Result<SmallVec<[_; 2]>>>()?;
    let multiprocessors = encoder.capabilities().multiprocessors;
    let mut sides = Vec::from_iter(
        jobs.iter().flat_map(|job| [0, 1].map(|side| job.side(side, multiprocessors))),
    );
    // An operand with few workgroups has ones that run long. So those start first.
    let mut in_order = Vec::from_iter(&mut sides);
    in_order.sort_by_key(|side| side.workgroups());
    let mut workgroups = 0;
    for side in in_order {
        side.first_workgroup = workgroups;
        workgroups += side.workgroups();
    }

    let (mut inputs, mut products, mut words) = (SmallVec::new(), Vec::new(), Vec::new());
    for &Job { packing, problem, .. } in jobs {
        let (loaders, a, b) = Loaders::bind(problem.loaders, Access::Vec4, &mut inputs);
        products.push(Product {
            packing,
            dtypes: problem.loaders.map(|loader| loader.dtype()),
            loaders,
        });
        words.push((a, b));
    }
    // A lone product stands in for the second.
    let ((a, b), (c, d)) = (words[0].clone(), words.pop().expect("there is a job"));
    let (sides, batch) = (sides.into_iter().cycle().take(4).collect(), &jobs[0].problem.batch);
    let (c, d, axes) = (c.for_side(), d.for_side(), batch.into());
    let params = Params { batch_rank: batch.rank(), workgroups, sides, a, b, c, d, axes };
    let outputs = packed
        .iter()
        .flat_map(|own| own.halves.iter().chain([&own.scales]).chain(&own.fallback_mask));
    encoder.dispatch(Pack(products), &inputs, &Vec::from_iter(outputs), &params, workgroups);
    Ok(packed)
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
struct Pack(Vec<Product>);

#[derive(PartialEq, Eq, Hash)]
struct Product {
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
        let mut source = Source::new().flag("IS_PAIR", self.0.len() == 2).axes().scales();
        let (mut input, mut output) = (1, FIRST_OUTPUT_BINDING);
        for (index, (product, names)) in self.0.iter().zip([["a", "b"], ["c", "d"]]).enumerate() {
            let Packing { depth, fragment, is_split, has_fallback, sides } = product.packing;
            let prefix = ["first", "second"][index];
            source = (product.loaders.add_as(source, names, &mut input))
                .constant(&format!("{prefix}_binding"), output)
                .constant(&format!("{prefix}_depth"), depth)
                .constant(&format!("{prefix}_fragment_k"), fragment)
                .flag(&format!("{prefix}_is_split"), is_split)
                .flag(&format!("{prefix}_has_fallback"), has_fallback);
            for (side, name) in names.into_iter().enumerate() {
                let code = include_str!("pack_operand.wgsl")
                    .replace("NAME", name)
                    .replace("PRODUCT", prefix);
                source = source
                    .constant(&format!("{name}_index"), 2 * index + side)
                    .flag(&format!("{name}_is_scaled"), sides[side])
                    .flag(&format!("{name}_is_f16"), product.dtypes[side] == DType::F16)
                    .flag(&format!("{name}_leads"), side == 0)
                    .include(&code);
            }
            output += 3 + usize::from(has_fallback);
        }
        source.include(include_str!("pack.wgsl"))
    }
}

impl Source {
    pub fn scales(self) -> Self {
        self.include(include_str!("scales.wgsl"))
    }
}

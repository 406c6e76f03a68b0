//! The routes on tensor cores. Halves are read in place if they can be. Other operands are scaled and
//! rounded to f16, or split into two for the accuracy of f32.

use smallvec::SmallVec;

use super::epilogue::with_epilogue;
use super::launch::{FALLBACK_TILE, Launch, Params, Parts, ScaleLayout};
use super::loader::{Access, Loader};
use super::pack::{self, Packing};
use super::problem::{MIN_CHUNK, Problem};
use super::tiled::Tiling;
use crate::backend::gpu::kernels::common::{Epilogue, Splits};
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer, MmaShape, TensorCores};
use crate::backend::gpu::shader::{FIRST_OUTPUT_BINDING, Shader, Source};
use crate::ir::Precision;
use crate::{DType, Result};

/// The fewest multiply-adds, for each multiprocessor, that repay a route's dispatches: with no packing,
/// with rounded operands, and with split ones.
const MIN_WORK: [usize; 3] = [1 << 17, 1 << 21, 1 << 22];
/// The fewest fragments along each side that repay them.
const MIN_SIDE: [usize; 3] = [2, 4, 8];
/// Of an operand. A pair holds all its packed operands at once, and larger ones gain little by it.
const MAX_PAIRED_COUNT: usize = 1 << 24;

/// The times here and below were measured on an H200, in nanoseconds. Only their ratios matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// A workgroup's subgroups, down and across.
    warp_tiles: [usize; 2],
    /// A subgroup's rows and columns, and a k-tile's depth, in fragments.
    warp_tile: [usize; 2],
    depth: usize,
    /// Workgroups that share a multiprocessor.
    resident: usize,
    /// The time of ten steps of k: rounded, and split.
    step_times: [usize; 2],
}

pub const SHAPES: [Shape; 6] = [
    Shape { warp_tiles: [2, 2], warp_tile: [4, 4], depth: 2, resident: 2, step_times: [280, 700] },
    Shape { warp_tiles: [2, 2], warp_tile: [4, 3], depth: 2, resident: 2, step_times: [255, 590] },
    Shape { warp_tiles: [4, 2], warp_tile: [2, 4], depth: 4, resident: 1, step_times: [155, 425] },
    Shape { warp_tiles: [2, 2], warp_tile: [2, 2], depth: 4, resident: 2, step_times: [118, 250] },
    Shape { warp_tiles: [2, 2], warp_tile: [3, 6], depth: 2, resident: 2, step_times: [310, 2000] },
    Shape { warp_tiles: [2, 2], warp_tile: [6, 3], depth: 2, resident: 2, step_times: [322, 2000] },
];
/// For convolutions, whose channels are often fewer than a side of those.
pub const NARROW_SHAPES: [Shape; 4] = [
    Shape { warp_tiles: [4, 1], warp_tile: [3, 4], depth: 2, resident: 2, step_times: [250, 590] },
    Shape { warp_tiles: [1, 4], warp_tile: [4, 3], depth: 2, resident: 2, step_times: [250, 590] },
    Shape { warp_tiles: [2, 2], warp_tile: [4, 2], depth: 2, resident: 3, step_times: [270, 640] },
    Shape { warp_tiles: [4, 1], warp_tile: [2, 2], depth: 2, resident: 3, step_times: [190, 400] },
];
/// The time of a workgroup that could share its multiprocessor, and has it to itself.
const ALONE: f64 = 0.65;
/// Starting a tile and storing it take as long as this many steps.
const TILE_OVERHEAD: usize = 112;
const MERGE_TIME: f64 = 3000.0;
/// For each multiprocessor, to write a partial sum and read it again.
const PARTIAL_TIME: f64 = 0.33;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCoreTiling {
    pub cores: TensorCores,
    pub shape: Shape,
    pub is_split: bool,
}

/// Operands that have been scaled into f16, and perhaps split.
pub struct Converted<'a> {
    pub problem: Problem<'a>,
    pub is_scaled: [bool; 2],
    pub scales: &'a GpuBuffer,
    pub scale_layout: ScaleLayout,
    /// With [`TensorCoreTiling::mask_words`] that have been cleared, unless there are none.
    pub fallback_mask: Option<&'a GpuBuffer>,
    /// What computes the tiles that are marked there.
    pub fallback: Tiling,
}

impl TensorCoreTiling {
    /// The quickest tiling, if the adapter has tensor cores and the problem gains from them.
    pub fn choose(
        problem: &Problem,
        precision: Precision,
        capabilities: &Capabilities,
    ) -> Option<Self> {
        let (cores, packs, is_split) = Self::cores_for(problem, precision, capabilities)?;
        let fragments =
            [problem.m() / cores.shape.m, problem.n() / cores.shape.n, problem.k / cores.shape.k];
        let fewest = MIN_SIDE[usize::from(packs) + usize::from(is_split)];
        let fits = |tiling: &Self| {
            let bytes = [0, 1].map(|side| tiling.packing(problem).bytes(problem, side) as u64);
            fragments.into_iter().all(|count| count >= fewest)
                && bytes[0].max(bytes[1]) <= capabilities.buffer_bytes
        };
        let tilings = SHAPES.into_iter().map(|shape| Self { cores, shape, is_split });
        Self::quickest(tilings.filter(fits), problem, capabilities)
    }

    /// [`Self::choose`], for a caller that converts the operands itself, and reads each value for many rows.
    pub fn choose_for_windows(
        problem: &Problem,
        precision: Precision,
        capabilities: &Capabilities,
    ) -> Option<Self> {
        let (cores, _, is_split) = Self::cores_for(problem, precision, capabilities)?;
        let shapes = SHAPES.into_iter().chain(NARROW_SHAPES);
        let tilings = shapes.map(|shape| Self { cores, shape, is_split });
        Self::quickest(tilings, problem, capabilities)
    }

    /// The tensor cores, if the problem is large enough for them, and whether its operands must be converted,
    /// and split.
    fn cores_for(
        problem: &Problem,
        precision: Precision,
        capabilities: &Capabilities,
    ) -> Option<(TensorCores, bool, bool)> {
        let mut cores = capabilities.tensor_cores.filter(|_| precision != Precision::Strict)?;
        let are_ready =
            |dtype| problem.loaders.iter().all(|own| own.has_vec8() && own.dtype() == dtype);
        if capabilities.has_bf16_fragments && are_ready(DType::BF16) {
            cores.shape.operand = DType::BF16;
        }
        let converts = !are_ready(cores.shape.operand);
        let is_split =
            precision == Precision::F32 && !problem.loaders.iter().all(|own| own.dtype().is_half());
        let least = MIN_WORK[usize::from(converts) + usize::from(is_split)];
        // Software imitates tensor cores slowly, so it uses them only when asked to.
        let gains = !(capabilities.is_software && precision == Precision::F32)
            && problem.multiply_adds() >= least * capabilities.multiprocessors;
        gains.then_some((cores, converts, is_split))
    }

    fn quickest(
        tilings: impl Iterator<Item = Self>,
        problem: &Problem,
        capabilities: &Capabilities,
    ) -> Option<Self> {
        let fits = |tiling: &Self| {
            tiling.suits_the_cores() && tiling.workgroup_bytes() <= capabilities.workgroup_bytes
        };
        tilings.filter(fits).min_by_key(|tiling| tiling.plan(problem, capabilities).0)
    }

    fn warp_tile(&self) -> [usize; 2] {
        let [rows, columns] = self.shape.warp_tile;
        [rows * self.cores.shape.m, columns * self.cores.shape.n]
    }

    pub fn tile(&self) -> [usize; 2] {
        [0, 1].map(|side| self.shape.warp_tiles[side] * self.warp_tile()[side])
    }

    /// For the k-tiles, the staging buffer and the scales.
    fn workgroup_bytes(&self) -> usize {
        /// As in `fragments.wgsl`, in elements.
        const ROW_PADDING: usize = 8;
        let (MmaShape { m, n, k, .. }, [down, across]) = (self.cores.shape, self.shape.warp_tiles);
        let outer: usize = self.tile().iter().sum();
        let halves = outer * self.shape.depth * k + self.cores.shape.block() * ROW_PADDING;
        2 * halves + 4 * m * (down * across * n + ROW_PADDING) + 4 * outer
    }

    /// Whether a warp tile is whole blocks and fits the registers, and the threads cover a k-tile in whole
    /// rounds, whichever way it lies.
    pub fn suits_the_cores(&self) -> bool {
        let ([rows, columns], block) = (self.warp_tile(), self.cores.shape.block());
        let depth = self.shape.depth * self.cores.shape.k;
        let threads = self.shape.warp_tiles[0] * self.shape.warp_tiles[1] * self.cores.max_subgroup;
        let covers = |rows: usize, length: usize| {
            (rows << (length / 8).trailing_zeros()).is_multiple_of(threads)
        };
        rows.is_multiple_of(block)
            && columns.is_multiple_of(block)
            && rows * columns <= self.cores.max_sums
            && self.tile().into_iter().all(|outer| covers(outer, depth) && covers(depth, outer))
    }

    fn packing(&self, problem: &Problem) -> Packing {
        let is_ready = |own: &dyn Loader| own.has_vec8() && own.dtype() == self.cores.shape.operand;
        let sides = problem.loaders.map(|loader| self.is_split || !is_ready(loader));
        // f16 has all the bits of bf16, but not its range.
        let packs_bf16 = |side: usize| sides[side] && problem.loaders[side].dtype() == DType::BF16;
        Packing {
            depth: self.shape.depth * self.cores.shape.k,
            fragment: self.cores.shape.k,
            is_split: self.is_split,
            has_fallback: self.is_split || packs_bf16(0) || packs_bf16(1),
            sides,
        }
    }

    /// The splits of k that should be quickest, and their time. Workgroups run in waves, and a wave that
    /// is partly empty takes as long as a full one.
    fn plan(&self, problem: &Problem, capabilities: &Capabilities) -> (u64, Splits) {
        let (tiles, multiprocessors) =
            (problem.tiles(self.tile()), capabilities.exact_multiprocessors);
        let step_time = self.shape.step_times[usize::from(self.is_split)] as f64 / 10.0;
        let at_once = self.shape.resident * multiprocessors;
        let time = |splits: Splits| {
            let workgroups = tiles * splits.count;
            let waves = if workgroups <= multiprocessors && at_once > multiprocessors {
                ALONE
            } else {
                workgroups.div_ceil(at_once) as f64
            };
            let partials = (splits.count * problem.count()) as f64 / multiprocessors as f64;
            let merge = if splits.count > 1 { MERGE_TIME + PARTIAL_TIME * partials } else { 0.0 };
            (waves * (splits.chunk + TILE_OVERHEAD) as f64 * step_time + merge) as u64
        };
        // The fallback shares these splits, and must be as accurate as it is alone.
        let fewest =
            if self.is_split { Tiling::splits_for_accuracy(problem, capabilities) } else { 1 };
        let room = capabilities.buffer_bytes as usize / 4 / problem.count();
        let most = (2 * problem.k / MIN_CHUNK).min(4 * at_once / tiles).min(room);
        let steps = self.packing(problem).steps();
        let choices = (fewest..=most.max(fewest)).map(|count| problem.splits(count, steps));
        let timed = choices.map(|splits| (time(splits), splits));
        timed.min_by_key(|&(time, _)| time).expect("the range is not empty")
    }

    /// The words of the fallback mask that it needs.
    pub fn mask_words(&self, problem: &Problem, capabilities: &Capabilities) -> usize {
        self.mask_words_for(problem, self.plan(problem, capabilities).1)
    }

    fn mask_words_for(&self, problem: &Problem, splits: Splits) -> usize {
        usize::from(self.packing(problem).has_fallback)
            * splits.count
            * problem.tiles([FALLBACK_TILE; 2])
    }

    pub fn encode(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        epilogue: Epilogue,
    ) -> Result<()> {
        encode_all(encoder, &[(self, problem, epilogue)])
    }

    /// Computes `problem` from its `converted` operands, or else from its own vec8s.
    pub fn multiply(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        converted: Option<&Converted>,
        epilogue: Epilogue,
    ) -> Result<()> {
        let splits = self.plan(problem, encoder.capabilities()).1;
        self.multiply_in(splits, encoder, problem, converted, epilogue)
    }

    fn multiply_in(
        self,
        splits: Splits,
        encoder: &mut Encoder,
        problem: &Problem,
        converted: Option<&Converted>,
        epilogue: Epilogue,
    ) -> Result<()> {
        let in_halves = Splits { chunk: self.packing(problem).parts() * splits.chunk, ..splits };
        let launch = Launch {
            scales: converted.map(|own| own.scale_layout).unwrap_or_default(),
            input: converted.map(|own| own.scales),
            output: converted.and_then(|own| own.fallback_mask),
            ..Launch::in_tiles(problem, Access::Vec8, self.tile(), in_halves)
        };
        let is_scaled = converted.map_or([false; 2], |own| own.is_scaled);
        let stores = (splits, launch.store_width);
        with_epilogue(encoder, problem, epilogue, stores, |encoder, epilogue| {
            let outputs = epilogue.outputs.len();
            let has_fallback = launch.output.is_some();
            let shader =
                |parts| TensorCore { tiling: self, is_scaled, has_fallback, outputs, parts };
            launch.dispatch(
                encoder,
                converted.map_or(problem, |own| &own.problem),
                epilogue,
                shader,
            );
            if let Some(&Converted { fallback_mask: Some(mask), fallback, .. }) = converted {
                let fallback = fallback.compiled_for(encoder.capabilities());
                fallback.dispatch(encoder, problem, epilogue, splits, Some(mask));
            }
        })
    }
}

/// Whether a product of this m, k and n is likely to be packed, and a dispatch can pack another with it.
pub fn packs_in_pairs(
    sizes: [usize; 3],
    dtype: DType,
    precision: Precision,
    capabilities: &Capabilities,
) -> bool {
    let is_packed = match dtype {
        DType::F32 => {
            precision.may_round() || precision == Precision::F32 && !capabilities.is_software
        }
        DType::BF16 => !capabilities.has_bf16_fragments,
        _ => false,
    };
    let [m, k, n] = sizes;
    is_packed
        && capabilities.tensor_cores.is_some()
        && capabilities.bindings >= pack::PAIR_BINDINGS
        && (m * k).saturating_mul(n) >= MIN_WORK[1] * capabilities.multiprocessors
        && (m * k).max(k * n) <= MAX_PAIRED_COUNT
}

/// One product, or two without batches, which one dispatch packs.
pub fn encode_all(
    encoder: &mut Encoder,
    products: &[(TensorCoreTiling, &Problem, Epilogue)],
) -> Result<()> {
    let mut jobs = SmallVec::<[_; 2]>::new();
    for &(tiling, problem, _) in products {
        let splits = tiling.plan(problem, encoder.capabilities()).1;
        let mask_words = tiling.mask_words_for(problem, splits);
        jobs.push(pack::Job { packing: tiling.packing(problem), problem, splits, mask_words });
    }
    let mut all_packed = pack::encode(encoder, &jobs)?.into_iter();
    for (&(tiling, problem, epilogue), job) in products.iter().zip(&jobs) {
        let Some(packed) = all_packed.next() else {
            tiling.multiply_in(job.splits, encoder, problem, None, epilogue)?;
            continue;
        };
        let loaders = packed.loaders(problem);
        let converted = Converted {
            problem: packed.problem(problem, &loaders),
            is_scaled: job.packing.sides,
            scales: &packed.scales,
            scale_layout: packed.scale_layout(problem),
            fallback_mask: packed.fallback_mask.as_ref(),
            fallback: Tiling::LARGE,
        };
        tiling.multiply_in(job.splits, encoder, problem, Some(&converted), epilogue)?;
    }
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
struct TensorCore {
    tiling: TensorCoreTiling,
    is_scaled: [bool; 2],
    has_fallback: bool,
    /// Of the epilogue.
    outputs: usize,
    parts: Parts,
}

impl Shader for TensorCore {
    const NAME: &str = "matmul_tensor_core";
    type Params = Params;

    // Loaders are safe at any cursor, scales are read at clamped positions, stores are tested against m
    // and n, and workgroup memory is indexed by thread, warp tile and constants. No size is zero, and loops
    // count up to an end. The epilogue is safe as it is in the tiled kernel.
    fn is_unchecked(&self) -> bool {
        !self.parts.needs_checks()
    }

    fn source(&self) -> Source {
        let TensorCoreTiling { cores, shape, is_split } = self.tiling;
        self.parts
            .source()
            .constant("WARP_TILES_DOWN", shape.warp_tiles[0])
            .constant("WARP_TILES_ACROSS", shape.warp_tiles[1])
            .constant("ROWS", shape.warp_tile[0])
            .constant("COLUMNS", shape.warp_tile[1])
            .constant("DEPTH", shape.depth * cores.shape.k)
            .constant("FALLBACK_MASK_BINDING", FIRST_OUTPUT_BINDING + self.outputs)
            .flag("IS_SPLIT", is_split)
            .flag("HAS_FALLBACK", self.has_fallback)
            .flag("HAS_SCALES", self.is_scaled != [false; 2])
            .flag("A_IS_SCALED", self.is_scaled[0])
            .flag("B_IS_SCALED", self.is_scaled[1])
            .scales()
            .tensor_cores(cores, [include_str!("k_tiles.wgsl"), include_str!("tensor_core.wgsl")])
    }
}

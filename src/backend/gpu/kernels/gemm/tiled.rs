//! The register-tiled f32 route.

use super::epilogue::with_epilogue;
use super::launch::{FALLBACK_TILE, Launch, Params, Parts};
use super::loader::Access;
use super::problem::{MIN_CHUNK, Problem};
use crate::Result;
use crate::backend::gpu::kernels::common::{Epilogue, Splits};
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source};

/// Workgroups that share a multiprocessor. On an H200, splitting k for five measured best.
const RESIDENT: usize = 5;
/// A chain of sums drops the tiny terms that follow a large one, as in an output head's backward.
/// Chains of 16,384 put SmolLM2's gradients 1e-3 out, and chains of this length 2e-4.
const ACCURATE_CHUNK: usize = 2048;
/// The partial products of those splits may take at most 1 / this of the larger operand's size.
const PARTIALS_RATIO: usize = 8;

/// The workgroup memory of one slice of a small tile, with some to spare.
const SLICE_BYTES: usize = 8600;
/// The tiles of the fallback mask that one workgroup may have to compute.
const MAX_FALLBACK_TILES: usize = 16;

/// The constants of `tiled.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    tile: usize,
    depth: usize,
    /// A thread's sums are this many 4 × 4 blocks, down and across.
    vec4s: usize,
    unroll: usize,
    /// Sets of threads in a workgroup, which take the k-tiles in turn.
    slices: usize,
}

impl Tiling {
    /// Tiles of 128 are no faster on an H200, and fill the device less evenly.
    pub const LARGE: Self =
        Self { tile: FALLBACK_TILE, depth: 16, vec4s: 2, unroll: 16, slices: 1 };
    pub const SMALL: Self = Self { tile: 32, depth: 32, vec4s: 1, unroll: 32, slices: 1 };

    /// For few tiles, each of which would wait long for one k-tile after another.
    pub fn sliced(capabilities: &Capabilities) -> Self {
        let fits = |slices: &usize| slices * SLICE_BYTES <= capabilities.workgroup_bytes;
        Self { slices: [4, 2].into_iter().find(fits).unwrap_or(1), unroll: 8, ..Self::SMALL }
    }

    /// Large tiles where the matrices fill them, and they fill the device. Any tile fills a
    /// software adapter, which compiles and runs the large ones sooner.
    pub fn choose(problem: &Problem, capabilities: &Capabilities) -> Self {
        let workgroups =
            Self::LARGE.splits(problem, capabilities).count * problem.tiles([Self::LARGE.tile; 2]);
        let fills = 2 * problem.m().min(problem.n()) > Self::LARGE.tile
            && workgroups >= 2 * capabilities.multiprocessors;
        let are_few = problem.tiles([Self::SMALL.tile; 2]) <= 2 * capabilities.multiprocessors
            && problem.k > 2 * Self::SMALL.depth;
        let tiling = match (fills || capabilities.is_software, are_few) {
            (true, _) => Self::LARGE,
            (false, true) => Self::sliced(capabilities),
            (false, false) => Self::SMALL,
        };
        tiling.compiled_for(capabilities)
    }

    pub fn compiled_for(self, capabilities: &Capabilities) -> Self {
        if capabilities.compiles_slowly { self.not_unrolled() } else { self }
    }

    /// Slower to run, and quicker to compile.
    pub fn not_unrolled(self) -> Self {
        Self { unroll: 1, ..self }
    }

    pub fn splits_for_accuracy(problem: &Problem, capabilities: &Capabilities) -> usize {
        let operand = problem.m().max(problem.n()).saturating_mul(problem.k);
        let room = (operand / PARTIALS_RATIO).min(capabilities.buffer_bytes as usize / 4);
        (problem.k / ACCURATE_CHUNK).min(room / problem.count())
    }

    /// The workgroups that fill the device.
    fn at_once(self, capabilities: &Capabilities) -> usize {
        RESIDENT / self.slices * capabilities.multiprocessors
    }

    fn splits(self, problem: &Problem, capabilities: &Capabilities) -> Splits {
        let to_fill = self.at_once(capabilities) / problem.tiles([self.tile; 2]);
        let for_accuracy = Self::splits_for_accuracy(problem, capabilities);
        problem.splits(to_fill.min(problem.k / MIN_CHUNK).max(for_accuracy), self.depth)
    }

    pub fn encode(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        epilogue: Epilogue,
    ) -> Result<()> {
        let splits = self.splits(problem, encoder.capabilities());
        let stores = (splits, problem.store_width());
        with_epilogue(encoder, problem, epilogue, stores, |encoder, epilogue| {
            self.dispatch(encoder, problem, epilogue, splits, None);
        })
    }

    /// With a `fallback_mask`, it computes only the tiles that the split route has marked there.
    pub fn dispatch(
        self,
        encoder: &mut Encoder,
        problem: &Problem,
        epilogue: Epilogue,
        splits: Splits,
        fallback_mask: Option<&GpuBuffer>,
    ) {
        let mut launch = Launch::in_tiles(problem, Access::Vec4, [self.tile; 2], splits);
        if fallback_mask.is_some() {
            // As a rule few tiles are marked, so a workgroup looks at several.
            let fewest =
                launch.workgroups.div_ceil(MAX_FALLBACK_TILES * (FALLBACK_TILE / self.tile).pow(2));
            launch.workgroups =
                launch.workgroups.min(fewest.max(self.at_once(encoder.capabilities())));
        }
        let shader = |parts| Tiled { tiling: self, is_fallback: fallback_mask.is_some(), parts };
        Launch { input: fallback_mask, ..launch }.dispatch(encoder, problem, epilogue, shader);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Tiled {
    tiling: Tiling,
    is_fallback: bool,
    parts: Parts,
}

impl Shader for Tiled {
    const NAME: &str = "matmul_tiled";
    type Params = Params;

    // Loaders are safe at any cursor, stores are tested against m and n, and
    // workgroup memory is indexed by thread and constants. No size is zero, and k counts up to an end.
    // The epilogue reads its views inside C.
    fn is_unchecked(&self) -> bool {
        !self.parts.needs_checks()
    }

    fn source(&self) -> Source {
        self.parts
            .source()
            .constant("TILE", self.tiling.tile)
            .constant("DEPTH", self.tiling.depth)
            .constant("VEC4S", self.tiling.vec4s)
            .constant("UNROLL", self.tiling.unroll)
            .constant("SLICES", self.tiling.slices)
            .flag("IS_SLICED", self.tiling.slices > 1)
            .flag("IS_FALLBACK", self.is_fallback)
            .include(include_str!("tiled.wgsl"))
    }
}

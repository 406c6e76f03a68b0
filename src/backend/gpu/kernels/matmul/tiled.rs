//! The register-tiled f32 route.

use super::{Epilogue, GpuPass, MatmulShader, Problem, Shader, Source, Splits, Store, Teams, wgsl};
use crate::Result;
use crate::backend::gpu::adapter::Capabilities;

/// Workgroups that share a multiprocessor. On an H200, splitting k for five measured best.
const RESIDENT: usize = 5;
/// A chain of sums drops the tiny terms that follow a large one, as in an output head's backward.
/// Chains of 16,384 put SmolLM2's gradients 1e-3 out, and chains of this length 2e-4.
const ACCURATE_CHUNK: usize = 2048;
/// The partial products of those splits may take the larger operand's size over this.
const PARTIALS_SHARE: usize = 8;

/// The constants of `matmul_tiled.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    tile: usize,
    depth: usize,
    /// A thread's sums are a square of this many 4 × 4 blocks a side.
    quads: usize,
    unroll: usize,
}

impl Tiling {
    /// Tiles of 128 are no faster on an H200, and fill the device less evenly.
    pub const LARGE: Self = Self { tile: 64, depth: 16, quads: 2, unroll: 16 };
    pub const SMALL: Self = Self { tile: 32, depth: 32, quads: 1, unroll: 32 };

    /// Large tiles where the matrices fill them, and they fill the device. Any tile fills a
    /// software adapter, which compiles and runs the large ones sooner.
    pub fn choose(problem: &Problem, capabilities: &Capabilities) -> Self {
        let (_, groups) = Self::LARGE.grid(problem, capabilities);
        let fills =
            2 * problem.m().min(problem.n()) > Self::LARGE.tile && groups >= 2 * capabilities.width;
        if fills || capabilities.is_software { Self::LARGE } else { Self::SMALL }
            .compiled_for(capabilities)
    }

    /// A software adapter takes seconds to compile an unrolled slab, and gains nothing by it.
    pub fn compiled_for(self, capabilities: &Capabilities) -> Self {
        if capabilities.is_software { Self { unroll: 1, ..self } } else { self }
    }

    fn grid(&self, problem: &Problem, capabilities: &Capabilities) -> (Splits, usize) {
        let operand = problem.m().max(problem.n()).saturating_mul(problem.k);
        let room = (operand / PARTIALS_SHARE).min(capabilities.buffer_bytes as usize / 4);
        let for_accuracy = (problem.k / ACCURATE_CHUNK).min(room / problem.count());
        problem.tiled(self.tile, self.depth, for_accuracy, RESIDENT * capabilities.width)
    }

    pub fn encode(self, pass: &mut GpuPass, problem: &Problem, epilogue: Epilogue) -> Result<()> {
        let (splits, groups) = self.grid(problem, pass.capabilities());
        problem.launch(
            pass,
            (epilogue, problem.store_width()),
            (Teams::NONE, splits),
            groups,
            |store| Tiled {
                tiling: self,
                along_k: problem.operands.map(|operand| operand.runs_along_k()),
                in_quads: [0, 1].map(|side| problem.is_in_quads(side)),
                store,
            },
        )
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Tiled {
    tiling: Tiling,
    along_k: [bool; 2],
    in_quads: [bool; 2],
    store: Store,
}

impl MatmulShader for Tiled {}

impl Shader for Tiled {
    const NAME: &str = "matmul_tiled";

    // Loads are clamped to their buffer's last position, stores are tested against m and n, and
    // workgroup memory is indexed by thread and constants. No size is zero, and k counts up to an end.
    // The epilogue reads its views inside C, and the planner gives it no table and no integer divisor.
    const UNCHECKED: bool = true;

    fn source(&self) -> Source {
        self.store
            .source()
            .constant("TILE", self.tiling.tile)
            .constant("DEPTH", self.tiling.depth)
            .constant("QUADS", self.tiling.quads)
            .constant("UNROLL", self.tiling.unroll)
            .flag("A_ALONG_K", self.along_k[0])
            .flag("B_ALONG_K", self.along_k[1])
            .flag("A_QUADS", self.in_quads[0])
            .flag("B_QUADS", self.in_quads[1])
            .include(wgsl!("matmul_tiled"))
    }
}

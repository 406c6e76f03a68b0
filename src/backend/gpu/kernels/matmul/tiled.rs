//! The register-tiled f32 route.

use super::super::super::adapter::Capabilities;
use super::{Destination, Epilogue, GpuPass, Problem, Shader, Source, Splits, Teams, shared_source, wgsl};
use crate::Result;

/// The constants of `matmul_tiled.wgsl`, and how many such workgroups share a multiprocessor well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    tile: usize,
    depth: usize,
    row_quads: usize,
    column_quads: usize,
    resident: usize,
}

impl Tiling {
    /// From the fastest on large problems to the one that makes the most workgroups.
    pub const ALL: [Self; 3] = [
        Self { tile: 128, depth: 16, row_quads: 4, column_quads: 2, resident: 2 },
        Self { tile: 64, depth: 16, row_quads: 2, column_quads: 2, resident: 4 },
        Self { tile: 32, depth: 32, row_quads: 1, column_quads: 1, resident: 4 },
    ];

    /// The largest tiling that the matrices fill, and that fills the device.
    pub fn choose(problem: &Problem, capabilities: &Capabilities) -> Self {
        if let Some(k) = super::knob("TILED") {
            return Self { tile: k[0], depth: k[1], row_quads: k[2], column_quads: k[3], resident: k[4] };
        }
        let suits = |tiling: &Self| {
            let groups = problem.tiles(tiling.tile, tiling.tile) * tiling.splits(problem, capabilities).count;
            tiling.fits(capabilities)
                && 2 * problem.m().min(problem.n()) > tiling.tile
                && 2 * groups >= tiling.resident * capabilities.width
        };
        Self::ALL.into_iter().find(suits).unwrap_or(Self::ALL[2])
    }

    pub fn fits(&self, capabilities: &Capabilities) -> bool {
        const PADDING: usize = 256;
        2 * 4 * self.tile * self.depth + PADDING <= capabilities.workgroup_bytes
    }

    fn splits(&self, problem: &Problem, capabilities: &Capabilities) -> Splits {
        problem.splits(problem.tiles(self.tile, self.tile), self.resident * capabilities.width, self.depth)
    }

    pub fn encode(self, pass: &mut GpuPass, problem: &Problem, destination: Destination) -> Result<()> {
        let splits = self.splits(problem, pass.capabilities());
        let groups = splits.count * problem.tiles(self.tile, self.tile);
        problem.launch(pass, destination, (Teams::NONE, splits), groups, |epilogue| Tiled {
            tiling: self,
            along_k: problem.operands.map(|operand| operand.runs_along_k()),
            in_quads: [problem.is_in_quads(0), problem.is_in_quads(1), problem.n().is_multiple_of(4)],
            epilogue,
        })
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Tiled {
    tiling: Tiling,
    along_k: [bool; 2],
    /// Of A, B and C.
    in_quads: [bool; 3],
    epilogue: Epilogue,
}

impl Shader for Tiled {
    const NAME: &str = "matmul_tiled";

    // Loads are clamped to their buffer's last position, stores are tested against m and n, and
    // workgroup memory is indexed by thread and constants. No size is zero, and k counts up to an end.
    const UNCHECKED: bool = true;

    fn source(&self) -> Source {
        shared_source(self.epilogue, self.in_quads[2])
            .constant("TILE", self.tiling.tile)
            .constant("DEPTH", self.tiling.depth)
            .constant("ROW_QUADS", self.tiling.row_quads)
            .constant("COLUMN_QUADS", self.tiling.column_quads)
            .flag("A_ALONG_K", self.along_k[0])
            .flag("B_ALONG_K", self.along_k[1])
            .flag("A_QUADS", self.in_quads[0])
            .flag("B_QUADS", self.in_quads[1])
            .include(&std::env::var("ALT_TILED").map_or(wgsl!("matmul_tiled").to_string(), |p| std::fs::read_to_string(p).unwrap()))
    }
}

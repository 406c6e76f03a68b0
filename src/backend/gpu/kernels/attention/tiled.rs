//! Attention in plain f32, in tiles of workgroup memory.

use super::problem::{Params, Problem, Variant, ranges};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source};
use crate::ir::AttentionPass;

/// As in `tiled.wgsl`: the positions that a workgroup owns, and those that it streams a step, which are
/// also the columns of a block.
const OWN: usize = 32;
const STREAMED: usize = 64;
/// The steps of one dispatch. Lavapipe cuts longer loops short, and a desktop's watchdog kills long
/// kernels.
const STEPS_IN_SOFTWARE: usize = 64;
const STEPS: usize = 256;
/// A whole chunk of products.
const UNROLL: usize = 8;

pub fn encode(encoder: &mut Encoder, problem: &Problem) {
    let is_software = encoder.capabilities().is_software;
    let (workgroups, steps) = problem.grid(OWN, STREAMED);
    for range in ranges(steps, if is_software { STEPS_IN_SOFTWARE } else { STEPS }) {
        let unroll = if encoder.capabilities().compiles_slowly { 1 } else { UNROLL };
        let shader = Tiled { variant: problem.variant(), blocks: problem.blocks(STREAMED), unroll };
        let params = problem.params(range.clone());
        encoder.with_share([range.len(), steps], |encoder| {
            encoder.dispatch(shader, &problem.buffers(), problem.outputs, &params, workgroups)
        });
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Tiled {
    variant: Variant,
    blocks: usize,
    unroll: usize,
}

impl Shader for Tiled {
    const NAME: &str = "attention";
    type Params = Params;
    // Loads are clamped to their input and stores guarded by `address_of`. Each loop counts to a size,
    // and the divisors are sizes, none of which is 0.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        (self.variant.source())
            .constant("BLOCKS", self.blocks)
            .constant("UNROLL", self.unroll)
            .include(include_str!("tiled.wgsl"))
            .include(match self.variant.pass {
                AttentionPass::Forward => include_str!("tiled_forward.wgsl"),
                AttentionPass::BackwardDq => include_str!("tiled_backward_dq.wgsl"),
                AttentionPass::BackwardDkDv => include_str!("tiled_backward_dkdv.wgsl"),
            })
    }
}

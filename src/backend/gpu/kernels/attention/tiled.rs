//! Attention in plain f32, in tiles of workgroup memory.

use std::ops::Range;

use super::problem::{Params, Problem, Variant, ranges};
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source};
use crate::ir::{Attention, AttentionPass, Layout};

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

/// With one output at a time.
pub fn fewest_bindings(attention: &Attention) -> usize {
    attention.pass.operands() + attention.extras.count() + 1
}

fn steps_at_once(capabilities: &Capabilities) -> usize {
    if capabilities.is_software { STEPS_IN_SOFTWARE } else { STEPS }
}

/// Whether `pass` is, with any that shares its operands. If not, its outputs carry sums from one to the next.
pub fn is_one_dispatch(
    pass: AttentionPass,
    [queries, values]: [&Layout; 2],
    capabilities: &Capabilities,
) -> bool {
    let group_size =
        if pass == AttentionPass::Forward { 0 } else { queries.shape[1] / values.shape[1] };
    let steps = [queries, values].map(|own| own.shape[2].div_ceil(STREAMED));
    (group_size * steps[0]).max(steps[1]) <= steps_at_once(capabilities)
}

pub fn encode(encoder: &mut Encoder, problem: &Problem) {
    let (grid, params) = (problem.grid(OWN, STREAMED), |range| problem.params(range));
    if fewest_bindings(&problem.attention) + problem.outputs.len() - 1
        <= encoder.capabilities().bindings
    {
        return dispatch(encoder, problem, Role::Whole, grid, params);
    }
    for (output, role) in problem.outputs.chunks(1).zip([Role::OnlyDk, Role::OnlyDv]) {
        let mut alone = problem.clone();
        alone.outputs = output;
        dispatch(encoder, &alone, role, grid, params);
    }
}

/// For the heads that tensor cores have left, by their `extremes`.
pub fn encode_fallback<'a>(encoder: &mut Encoder, problem: &Problem<'a>, extremes: &'a GpuBuffer) {
    let mut problem = problem.clone();
    problem.extremes = Some(extremes);
    dispatch(encoder, &problem, Role::Fallback, problem.grid(OWN, STREAMED), |range| {
        problem.params(range)
    });
}

/// `sizes` are the output's.
pub fn encode_for_bias(encoder: &mut Encoder, problem: &Problem, sizes: &[usize]) {
    let own = sizes[0] * sizes[1] * sizes[2].div_ceil(STREAMED);
    let all = problem.batches * problem.heads * problem.queries.div_ceil(STREAMED);
    let bias_sizes = std::array::from_fn(|axis| sizes[axis]);
    let params = |range| Params { bias_sizes, ..problem.params(range) };
    dispatch(encoder, problem, Role::Whole, (own * problem.keys.div_ceil(OWN), all / own), params);
}

fn dispatch(
    encoder: &mut Encoder,
    problem: &Problem,
    role: Role,
    (workgroups, steps): (usize, usize),
    params: impl Fn(Range<usize>) -> Params,
) {
    let capabilities = encoder.capabilities();
    let unroll = if capabilities.compiles_slowly { 1 } else { UNROLL };
    let shader =
        Tiled { variant: problem.variant(), blocks: problem.blocks(STREAMED), unroll, role };
    for range in ranges(steps, steps_at_once(capabilities)) {
        encoder.with_share([range.len(), steps], |encoder| {
            encoder.dispatch(
                shader,
                &problem.buffers(),
                problem.outputs,
                &params(range),
                workgroups,
            )
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Tiled {
    variant: Variant,
    blocks: usize,
    unroll: usize,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Whole,
    OnlyDk,
    OnlyDv,
    Fallback,
}

impl Shader for Tiled {
    const NAME: &str = "attention";
    type Params = Params;
    // Loads are clamped to their input and stores guarded by its sizes. Each loop counts to a size,
    // and the divisors are sizes, none of which is 0.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let backward = include_str!("tiled_backward.wgsl");
        let files: &[_] = match self.variant.pass {
            AttentionPass::Forward => &[include_str!("tiled_forward.wgsl")],
            AttentionPass::BackwardDq => &[backward, include_str!("tiled_backward_dq.wgsl")],
            AttentionPass::BackwardDkDv => &[backward, include_str!("tiled_backward_dkdv.wgsl")],
            AttentionPass::BackwardBias => &[backward, include_str!("tiled_backward_bias.wgsl")],
        };
        let source = self.variant.source();
        (if self.role == Role::Fallback { source.ranges(self.variant.dtype, true) } else { source })
            .constant("BLOCKS", self.blocks)
            .constant("UNROLL", self.unroll)
            .flag("GIVES_DK", self.role != Role::OnlyDv)
            .flag("GIVES_DV", self.role != Role::OnlyDk)
            .flag("IS_FALLBACK", self.role == Role::Fallback)
            .include(include_str!("tiled.wgsl"))
            .include(&files.concat())
    }
}

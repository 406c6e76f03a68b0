//! Attention's passes: on tensor cores, for a few queries, or in tiles of f32.

mod decoding;
mod problem;
mod tensor_core;
mod tiled;

use self::problem::Problem;
use super::common::Call;
use crate::Result;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::backend::{Operand, Support};
use crate::ir::{Attention, AttentionPass};

pub(super) fn support(
    attention: &Attention,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Option<Support> {
    /// A thread's sums for a larger head would not fit its registers.
    const MAX_HEAD_SIZE: usize = 256;
    let fits = inputs[..3].iter().all(|input| input.layout.inner_size() <= MAX_HEAD_SIZE)
        && tiled::fewest_bindings(attention) <= capabilities.bindings;
    let layouts = [0, 2].map(|input| inputs[input].layout);
    let rounds_once = decoding::suits(attention, layouts[0].shape[2])
        || tiled::is_one_dispatch(attention.pass, layouts, capabilities)
        || tensor_core::Route::choose(attention, layouts, capabilities).is_some();
    let halves = if rounds_once { Support::HALVES } else { &[] };
    (fits && attention.has_positive_scale()).then_some(Support {
        reads: halves,
        writes: halves,
        row_alignment: Some(4),
        width_multiple: 4,
        ..Support::PLAIN
    })
}

pub(super) fn encode(encoder: &mut Encoder, attention: Attention, call: Call) -> Result<()> {
    let problem = Problem::new(attention, call.inputs, call.outputs, encoder.capabilities());
    let layouts = [0, 2].map(|input| call.inputs[input].layout);
    match tensor_core::Route::choose(&attention, layouts, encoder.capabilities()) {
        _ if attention.pass == AttentionPass::BackwardBias => {
            tiled::encode_for_bias(encoder, &problem, &call.targets[0].output.shape)
        }
        Some(route) if route.passes_self_test(encoder)? => route.encode(encoder, &problem)?,
        _ if decoding::suits(&attention, problem.queries) => decoding::encode(encoder, &problem)?,
        _ => tiled::encode(encoder, &problem),
    }
    Ok(())
}

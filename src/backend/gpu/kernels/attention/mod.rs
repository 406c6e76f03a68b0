//! Attention's three passes, in f32 or on tensor cores.

mod problem;
mod tensor_core;
mod tiled;

use self::problem::Problem;
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::ir::Attention;

pub(super) fn encode(
    encoder: &mut Encoder,
    attention: Attention,
    inputs: &[Input],
    outputs: &[&GpuBuffer],
) -> Result<()> {
    let problem = Problem::new(attention, inputs, outputs);
    match tensor_core::choose(&problem, encoder.capabilities()) {
        Some(cores) if tensor_core::passes_self_test(encoder, cores)? => {
            tensor_core::encode(encoder, &problem, cores)?
        }
        _ => tiled::encode(encoder, &problem),
    }
    Ok(())
}

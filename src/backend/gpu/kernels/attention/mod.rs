//! Attention's three passes, in f32 or on tensor cores.

mod problem;
mod tensor_core;
mod tiled;

use self::problem::Problem;
use super::common::Call;
use crate::Result;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::{Operand, Support};
use crate::ir::{Attention, DType};

pub(super) fn support(attention: Attention, inputs: &[Operand]) -> Option<Support> {
    /// A thread's sums for a larger head would not fit its registers.
    const MAX_HEAD_SIZE: usize = 256;
    let fits = inputs[..3].iter().all(|input| input.layout.inner_size() <= MAX_HEAD_SIZE);
    (fits && attention.has_positive_scale()).then_some(Support {
        reads: &[DType::F16],
        writes: &[DType::F16],
        row_alignment: Some(4),
        width_multiple: 4,
        ..Support::PLAIN
    })
}

pub(super) fn encode(encoder: &mut Encoder, attention: Attention, call: Call) -> Result<()> {
    let problem = Problem::new(attention, call.inputs, call.outputs);
    match tensor_core::choose(&problem, encoder.capabilities()) {
        Some(cores) if tensor_core::passes_self_test(encoder, cores)? => {
            tensor_core::encode(encoder, &problem, cores)?
        }
        _ => tiled::encode(encoder, &problem),
    }
    Ok(())
}

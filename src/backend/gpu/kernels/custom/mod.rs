//! A user's own kernel.

use std::sync::Arc;

use super::common::Call;
use super::elementwise;
use crate::backend::gpu::runtime::{Encoder, Grid};
use crate::backend::{Input, Source};
use crate::ir::{EntryPoint, Layout, Program, Scalar};
use crate::{Error, Result};

pub(super) fn encode(
    encoder: &mut Encoder,
    entry: &Arc<EntryPoint>,
    workgroups: [usize; 3],
    call: Call,
) -> Result<()> {
    let Call { inputs, targets, outputs } = call;
    let (arrays, uniforms) = inputs.split_at(entry.inputs.len());
    let read =
        arrays.iter().map(|input| (input.gpu_buffer(), input.layout.count() * input.dtype.size()));
    let written =
        outputs.iter().zip(targets).map(|(&buffer, target)| (buffer, target.output.bytes()));
    // Each binding ends with its tensor's last word, so that `arrayLength` is right.
    let buffers = read.chain(written).map(|(buffer, bytes)| (buffer, bytes.next_multiple_of(4)));
    // Built and bound now, so that a refusal faults these outputs and not the whole pass.
    let (pipeline, bind_group) =
        encoder.bind_custom(entry, buffers).map_err(|error| match error {
            Error::Kernel { reason } => Error::Kernel { reason: format!("{entry}: {reason}") },
            other => other,
        })?;

    // A buffer from the pool holds what its last user left there.
    for (target, &buffer) in targets.iter().zip(outputs) {
        let (dtype, count) = (target.output.dtype, target.output.count());
        let source = Source::Constant(Scalar::Int(0).cast(dtype));
        let inputs = &[Input { source, dtype, layout: &Layout::repeated(&[count]).merged() }];
        let call = Call { inputs, targets: std::slice::from_ref(target), outputs: &[buffer] };
        elementwise::encode(encoder, &Program::input(dtype), call);
    }
    let mut words = vec![0; entry.uniforms.last().map_or(0, |last| last.place + 1)];
    for (uniform, input) in entry.uniforms.iter().zip(uniforms) {
        words[uniform.place] = input.constant().to_i64() as u32;
    }
    let grid = Grid { workgroups, work: encoder.work };
    encoder.stream().enqueue(pipeline, bind_group.into(), &words, grid);
    Ok(())
}

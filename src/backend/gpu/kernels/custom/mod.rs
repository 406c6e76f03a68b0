//! A user's own kernel.

use std::sync::Arc;

use super::elementwise;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::{Input, Source, Target};
use crate::ir::{EntryPoint, Layout, Program, Scalar};
use crate::{Error, Result};

pub(super) fn encode(
    encoder: &mut Encoder,
    (entry, workgroups): (&Arc<EntryPoint>, [usize; 3]),
    inputs: &[Input],
    targets: &[Target],
    outputs: &[&GpuBuffer],
) -> Result<()> {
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
        let (dtype, layout) =
            (target.output.dtype, Layout::repeated(&[target.output.count()]).merged());
        let zeros =
            Input { source: Source::Constant(Scalar::Int(0).cast(dtype)), dtype, layout: &layout };
        let targets = std::slice::from_ref(target);
        elementwise::encode(encoder, &Program::input(dtype), &[zeros], targets, &[buffer]);
    }
    let mut words = vec![0; entry.uniforms.last().map_or(0, |last| last.place + 1)];
    for (uniform, input) in entry.uniforms.iter().zip(uniforms) {
        words[uniform.place] = input.constant().to_i64() as u32;
    }
    encoder.stream().enqueue(pipeline, bind_group.into(), &words, workgroups);
    Ok(())
}

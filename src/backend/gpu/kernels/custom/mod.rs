//! A user's own kernel.

use std::sync::Arc;

use super::elementwise;
use crate::backend::gpu::runtime::{GpuPass, Memory, Pipeline};
use crate::backend::gpu::shader::Params;
use crate::backend::{Input, Source, Target};
use crate::ir::{EntryPoint, Layout, Program, Scalar};
use crate::{Error, Result};

pub(super) fn encode(
    pass: &mut GpuPass,
    (entry, workgroups): (&Arc<EntryPoint>, [usize; 3]),
    inputs: &[Input],
    targets: &[Target],
    outputs: &[&Memory],
) -> Result<()> {
    let (arrays, uniforms) = inputs.split_at(entry.inputs.len());
    let read =
        arrays.iter().map(|input| (input.memory(), input.layout.count() * input.dtype.size()));
    let written =
        outputs.iter().zip(targets).map(|(&memory, target)| (memory, target.output.bytes()));
    // Built and bound now, so that a refusal faults these outputs and not the whole pass.
    let (pipeline, bind_group) =
        prepare(pass, entry, read.chain(written)).map_err(|error| match error {
            Error::Kernel { reason } => Error::Kernel { reason: format!("{entry}: {reason}") },
            other => other,
        })?;

    // A buffer from the pool holds what its last user left there.
    for (target, &memory) in targets.iter().zip(outputs) {
        let (dtype, layout) =
            (target.output.dtype, Layout::repeated(&[target.output.count()]).merged());
        let zeros =
            Input { source: Source::Constant(Scalar::Int(0).cast(dtype)), dtype, layout: &layout };
        elementwise::encode(
            pass,
            &Program::input(dtype),
            &[zeros],
            std::slice::from_ref(target),
            &[memory],
        );
    }
    let mut words = vec![0; entry.uniforms.last().map_or(0, |last| last.place + 1)];
    for (uniform, input) in entry.uniforms.iter().zip(uniforms) {
        words[uniform.place] = input.constant().to_i64() as u32;
    }
    pass.enqueue(pipeline, bind_group.into(), &Params::default().bits(words), workgroups);
    Ok(())
}

/// Each binding ends with its tensor's last word, so that `arrayLength` is right.
fn prepare<'a>(
    pass: &mut GpuPass,
    entry: &Arc<EntryPoint>,
    buffers: impl Iterator<Item = (&'a Memory, usize)>,
) -> Result<(Arc<Pipeline>, wgpu::BindGroup)> {
    let gpu = pass.gpu;
    let pipeline = pass.state.pipelines.custom(gpu, entry)?;
    pass.build(std::slice::from_ref(&pipeline))?;
    let buffers = buffers.map(|(memory, bytes)| (&**memory, Some(bytes.next_multiple_of(4))));
    let bind_group = gpu
        .link
        .guarded(|| pipeline.interface.bind(&gpu.link.device, &pass.state.params, buffers))?;
    Ok((pipeline, bind_group))
}

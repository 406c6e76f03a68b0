//! What the kernels on tensor cores share.

#[cfg(test)]
mod simulation;
#[cfg(test)]
pub(super) mod testing;

use crate::backend::gpu::runtime::{Encoder, MmaShape, TensorCores};
use crate::backend::gpu::shader::Source;
use crate::warning::warn;
use crate::{DType, Error, Result};

impl Source {
    /// Includes `fragments.wgsl`, and the `files` of a kernel that uses it.
    pub(super) fn tensor_cores(self, cores: TensorCores, files: [&str; 2]) -> Self {
        let MmaShape { m, n, k, operand, accumulator } = cores.shape;
        let source = self
            .flag("EXACT_SUBGROUPS", cores.min_subgroup == cores.max_subgroup)
            .flag("IN_LOCKSTEP", cores.is_in_lockstep)
            .constant("FRAGMENT_M", m)
            .constant("FRAGMENT_N", n)
            .constant("FRAGMENT_K", k)
            .constant("BLOCK", cores.shape.block())
            .constant("SUBGROUP", cores.max_subgroup)
            .include(include_str!("fragments.wgsl"));
        #[cfg(test)]
        if cores.is_simulated {
            return source.include(&simulation::simulated(&files.concat(), cores.shape));
        }
        // The runtime knows these names. It gives the fragments any shape and type that WGSL cannot.
        source
            .flag("BF16_FRAGMENTS", operand == DType::BF16)
            .include(&format!("alias FragmentA = coop_mat{k}x{m}<f16, A>;"))
            .include(&format!("alias FragmentB = coop_mat{n}x{k}<f16, B>;"))
            .include(&format!("alias FragmentC = coop_mat{n}x{m}<{accumulator}, C>;"))
            .include(&files.concat())
    }
}

/// Nothing checks a cooperative-matrix shader against the adapter, and a driver that mishandles one
/// may just return zeros. So before its first use, each kind of `work` must agree with the plain kernel.
pub(super) fn passes_self_test(
    encoder: &mut Encoder,
    work: &'static str,
    agrees: impl FnOnce(&mut Encoder) -> Result<bool>,
) -> Result<bool> {
    if let Some(has_passed) = encoder.self_test_result(work) {
        return Ok(has_passed);
    }
    // A failure of earlier work must not count against the self-test.
    encoder.stream().submit_all()?;
    let disagreement =
        || Error::Kernel { reason: "its tensor cores disagree with the plain kernel".into() };
    let result = agrees(encoder).and_then(|agrees| agrees.then_some(()).ok_or_else(disagreement));
    if let Err(error) = &result {
        // These say nothing about the kernel, and must not make a later run take another route.
        if matches!(error, Error::OutOfMemory { .. } | Error::DeviceLost { .. }) {
            return Err(error.clone());
        }
        let name = &encoder.stream().context.name;
        warn(format_args!("{work} will not use the tensor cores of {name}: {error}"));
    }
    encoder.stream().state.self_tests.insert(work, result.is_ok());
    Ok(result.is_ok())
}

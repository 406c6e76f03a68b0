//! What the kernels on tensor cores share.

use crate::backend::gpu::runtime::{Encoder, TensorCores};
use crate::backend::gpu::shader::Source;
use crate::warning::warn;
use crate::{Error, Result};

impl Source {
    /// Includes `fragments.wgsl`.
    pub(super) fn fragments(self, cores: TensorCores) -> Self {
        self.flag("LARGE_FRAGMENTS", cores.fragment == 16)
            .flag("EXACT_SUBGROUPS", cores.is_subgroup_exact)
            .flag("IN_LOCKSTEP", cores.is_in_lockstep)
            .constant("FRAGMENT", cores.fragment)
            .constant("SUBGROUP", cores.subgroup)
            .include(include_str!("fragments.wgsl"))
    }
}

/// Nothing checks a cooperative-matrix shader against the adapter, and a driver that mishandles one
/// may just return zeros. So before its first use, each kind of `work` must agree with the plain kernel.
pub(super) fn is_trusted(
    encoder: &mut Encoder,
    work: &'static str,
    agrees: impl FnOnce(&mut Encoder) -> Result<bool>,
) -> Result<bool> {
    if let Some(trusted) = encoder.self_test_result(work) {
        return Ok(trusted);
    }
    // A failure of earlier work must not count against the trial.
    encoder.stream().submit_all()?;
    let disagreement =
        || Error::Kernel { reason: "its tensor cores disagree with the plain kernel".into() };
    let verdict = agrees(encoder).and_then(|agrees| agrees.then_some(()).ok_or_else(disagreement));
    match &verdict {
        Ok(()) => {}
        // Neither says anything of the kernel, and a later run must not get other bits for it.
        Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost { .. })) => {
            return Err(error.clone());
        }
        Err(error) => {
            let name = &encoder.stream().context.name;
            warn(format_args!("{work} will not use the tensor cores of {name}: {error}"))
        }
    }
    encoder.stream().state.self_tests.insert(work, verdict.is_ok());
    Ok(verdict.is_ok())
}

//! Runs the planner's kernels through their launchers.

use std::sync::Arc;

use super::kernels;
use super::runtime::{Context, Encoder, gpu_buffer};
use crate::backend::{Buffer, Input, Pass, Prefetch, StepCache, Target, Timing};
use crate::ir::Kernel;
use crate::{Error, Result};

pub(super) struct GpuPass<'a> {
    context: &'a Context,
    encoder: Encoder<'a>,
}

impl<'a> GpuPass<'a> {
    pub fn new(context: &'a Context, is_timed: bool) -> Self {
        let mut encoder = Encoder::new(context);
        encoder.stream().timings = is_timed.then(Vec::new);
        Self { context, encoder }
    }
}

/// Whether `kernel` can run on `inputs`.
fn check(context: &Context, kernel: &Kernel, inputs: &[Input]) -> Result<()> {
    // A broadcast view can have more positions than any buffer, and than a kernel can count.
    // A map counts only its outputs' positions.
    let counted = if matches!(kernel, Kernel::Map(_)) { &[] } else { inputs };
    if let Some(view) = counted.iter().find(|input| input.layout.count() > i32::MAX as usize) {
        let bytes = (view.layout.count() * view.dtype.size()) as u64;
        return Err(Error::TooLarge { bytes, limit: context.pool.limit });
    }
    context.device.alive()
}

impl Pass for GpuPass<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Ok(Arc::new(self.encoder.allocate(bytes)?))
    }

    fn run(
        &mut self,
        kernel: &Kernel,
        inputs: &[Input],
        targets: &mut [Target],
        cache: &mut StepCache,
    ) -> Result<()> {
        let outcome = self.encoder.cached((inputs, targets), cache, |encoder| {
            check(self.context, kernel, inputs)?;
            kernels::encode(encoder, kernel, inputs, targets)
        });
        self.encoder.stream().call += 1;
        outcome
    }

    fn prefetch(&mut self, buffer: &Buffer, bytes: usize) -> Option<Prefetch> {
        Some(Box::new(self.encoder.stream().prefetch(gpu_buffer(buffer), bytes)?))
    }

    fn submissions(&self) -> usize {
        self.encoder.submissions()
    }

    fn finish(&mut self) -> Result<()> {
        self.encoder.stream().submit_all()
    }

    fn timings(&mut self) -> Vec<Timing> {
        self.encoder.stream().timings.take().unwrap_or_default()
    }
}

//! Replacements in a pass that fails, which no working device can be made to do.

use std::ops::Range;

use super::*;
use crate::backend::Limits;
use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Buffer, Input, OnDownload, Stats, Target, Timing};
use crate::tensor::Waiting;
use crate::{DType, Result};

/// The CPU, but with passes that do not finish. Their kernels may or may not have run.
struct Failing {
    cpu: Cpu,
    runs_kernels: bool,
}

struct FailingPass<'a>(Box<dyn Pass + 'a>, bool);

impl Backend for Failing {
    fn name(&self) -> &str {
        "failing"
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn max_bytes(&self) -> usize {
        self.cpu.max_bytes()
    }

    fn limits(&self) -> Limits {
        self.cpu.limits()
    }

    fn stats(&self) -> Stats {
        self.cpu.stats()
    }

    fn reset_peak(&self) {}

    fn set_budget(&self, _: Option<u64>) {}

    fn empty_cache(&self) {}

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        self.cpu.upload(bytes)
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        self.cpu.download(buffer, range, done);
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_> {
        Box::new(FailingPass(self.cpu.begin(is_timed), self.runs_kernels))
    }
}

impl Pass for FailingPass<'_> {
    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.0.allocate(bytes)
    }

    fn run(&mut self, kernel: &Kernel, inputs: &[Input], targets: &mut [Target]) -> Result<()> {
        if self.1 { self.0.run(kernel, inputs, targets) } else { Ok(()) }
    }

    fn submissions(&self) -> usize {
        self.0.submissions()
    }

    fn finish(&mut self) -> Result<()> {
        Err(Error::Kernel { reason: "refused".into() })
    }

    fn timings(&mut self) -> Vec<Timing> {
        Vec::new()
    }
}

/// What the old array holds after a failed attempt to double it in place.
fn after_a_failed_replacement(runs_kernels: bool) -> Result<Vec<f32>> {
    let device = Device::new(Failing { cpu: Cpu::new(), runs_kernels });
    let old = Array::from_bytes(bytemuck::cast_slice(&[1.0f32, 2.0]), DType::F32, &[2], &device);
    let [new] = Array::map([&old], |[x]| [x + x]);
    assert!(Replacement { old: &[&old], new: &[&new] }.run().is_err());
    assert_eq!(device.stats().buffers_created, 1, "the update was planned in place");
    pollster::block_on(old.read(Waiting::Block))
}

#[test]
fn old_values_come_back_if_nothing_ran() {
    assert_eq!(after_a_failed_replacement(false).unwrap(), [1.0, 2.0]);
}

#[test]
fn old_values_that_were_overwritten_are_faulted() {
    assert_eq!(
        after_a_failed_replacement(true).unwrap_err().to_string(),
        "a kernel failed: refused"
    );
}

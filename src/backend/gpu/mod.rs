//! The wgpu back end. Each part uses only those before it: `shader`, `runtime`, `kernels`, `pass`.

#[cfg(feature = "wgpu-31")]
mod foreign;
mod kernels;
mod pass;
mod runtime;
mod shader;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use self::pass::GpuPass;
pub(crate) use self::runtime::{Adapter, adapter_in_turn};
use self::runtime::{Context, Encoder, gpu_buffer};
pub(crate) use self::shader::entry_points;
use super::{Backend, Buffer, Limits, OnDownload, Operand, Pass, Prefetch, Stats, Support};
use crate::Result;
use crate::ir::Kernel;

pub(crate) struct Gpu(Context);

impl Gpu {
    pub async fn open(adapter: &Adapter, webgpu_limits: bool) -> Result<Self> {
        Context::open(adapter, webgpu_limits).await.map(Self)
    }
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn limits(&self) -> Limits {
        let bindings = self.0.capabilities.usable_bindings();
        let launch_bound = 512 * self.0.capabilities.multiprocessors;
        let max_bytes = self.0.pool.limit as usize;
        Limits {
            max_bytes,
            bindings,
            launch_bound,
            has_f64: false,
            is_asynchronous: true,
            reads_halves: true,
            long_work: 2 * self.0.capabilities.budget.work,
        }
    }

    fn support(&self, kernel: &Kernel, inputs: &[Operand]) -> Option<Support> {
        kernels::support(kernel, inputs, &self.0.capabilities)
    }

    fn stats(&self) -> Stats {
        self.0.stats()
    }

    fn reset_peak(&self) {
        self.0.pool.reset_peak();
    }

    fn set_budget(&self, bytes: Option<u64>) {
        self.0.pool.set_budget(bytes);
    }

    fn empty_cache(&self) {
        // A lost device has nothing left to free, and the next read reports it.
        _ = self.0.reclaim(Some(&mut self.0.state.lock()));
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Ok(Arc::new(Encoder::new(&self.0).stream().upload(bytes)?))
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        self.0.read_back(gpu_buffer(buffer), range, done);
    }

    fn finish_prefetch(&self, prefetch: Prefetch) -> Option<Result<Vec<u8>>> {
        Some(self.0.finish_prefetch(*prefetch.downcast().ok()?))
    }

    fn confirm(&self, done: OnDownload) {
        self.0.confirm(done);
    }

    fn wait(&self) -> Result<()> {
        self.0.compiler.disk_cache.iter().for_each(|cache| cache.save_if_due());
        self.0.wait_idle()
    }

    fn finishes_within(&self, timeout: Duration, prefetch: Option<&Prefetch>) -> bool {
        self.0.finishes_within(timeout, prefetch.and_then(|prefetch| prefetch.downcast_ref()))
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_> {
        Box::new(GpuPass::new(&self.0, is_timed))
    }
}

//! The wgpu back end.

#[cfg(feature = "wgpu-31")]
mod foreign;
mod kernels;
mod runtime;
mod shader;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use wgpu::BufferUsages;

pub(crate) use self::runtime::adapter::Adapter;
use self::runtime::adapter::Capabilities;
use self::runtime::device::Link;
use self::runtime::disk_cache::DiskCache;
use self::runtime::exit;
use self::runtime::pass::{GpuPass, State};
pub(crate) use self::runtime::peers::adapter_in_turn;
use self::runtime::readback::Spares;
use self::runtime::submitter::Courier;
pub(crate) use self::shader::entry_points;
use super::pool::{Lease, Pool};
use super::{
    Backend, Buffer, Input, Limits, MAX_BINDINGS, OnDownload, Operand, Pass, Stats, Support,
};
use crate::Result;
use crate::ir::Kernel;

type Memory = Lease<wgpu::Buffer>;

pub(crate) struct Gpu {
    name: String,
    link: Arc<Link>,
    /// Must deliver before any other use of the queue.
    courier: Courier,
    capabilities: Capabilities,
    pool: Pool<wgpu::Buffer>,
    spare_staging: Spares,
    disk_cache: Option<DiskCache>,
    /// Held by the open pass, except while it compiles.
    state: Mutex<State>,
    dispatches: AtomicU64,
    pipelines_compiled: AtomicU64,
    live_pipelines: AtomicU64,
    #[cfg(test)]
    interference: Mutex<Vec<tests::Interference>>,
}

impl Gpu {
    pub async fn open(adapter: &Adapter, webgpu_limits: bool) -> Result<Self> {
        let (device, queue) = adapter.open(webgpu_limits).await?;
        let link = Link::new(device, queue)?;
        link.listen();
        Self::new(adapter, link)
    }

    fn new(adapter: &Adapter, link: Arc<Link>) -> Result<Self> {
        let capabilities = Capabilities::new(adapter, &link.device);
        let state = link.guarded(|| State::new(&link.device))?;
        Ok(Self {
            name: adapter.name(),
            courier: Courier::new(&link, &state.params),
            state: Mutex::new(state),
            pool: Pool::new(capabilities.buffer_bytes),
            spare_staging: Spares::default(),
            disk_cache: DiskCache::open(&link),
            link,
            capabilities,
            dispatches: 0.into(),
            pipelines_compiled: 0.into(),
            live_pipelines: 0.into(),
            #[cfg(test)]
            interference: Mutex::default(),
        })
    }

    fn create_buffer(&self, size: u64, usage: BufferUsages) -> Option<wgpu::Buffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.link.guarded(|| self.link.device.create_buffer(&descriptor)).ok()
    }

    /// Waits for all work so far.
    fn idle(&self) -> Result<()> {
        self.courier.deliver();
        self.link.wait(None)
    }

    /// Gives idle buffers back to the driver.
    fn reclaim(&self, state: Option<&mut State>) -> Result<()> {
        state.into_iter().for_each(State::forget_bind_groups);
        exit::visit(|| {
            self.pool.clear();
            self.spare_staging.lock().clear();
        });
        self.idle()
    }
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn max_bytes(&self) -> usize {
        self.pool.limit() as usize
    }

    fn limits(&self) -> Limits {
        let Capabilities { bindings, width, tensor_cores, .. } = self.capabilities;
        // A matmul on tensor cores also binds its scales and its doubts.
        let bindings = bindings - 2 * usize::from(tensor_cores.is_some());
        Limits {
            bindings: bindings.min(MAX_BINDINGS),
            launch_bound: 512 * width,
            has_f64: false,
            is_asynchronous: true,
        }
    }

    fn support(&self, kernel: &Kernel, inputs: &[Operand]) -> Option<Support> {
        kernels::support(kernel, inputs)
    }

    fn stats(&self) -> Stats {
        Stats {
            dispatches: self.dispatches.load(Ordering::Relaxed),
            pipelines_compiled: self.pipelines_compiled.load(Ordering::Relaxed),
            live_pipelines: self.live_pipelines.load(Ordering::Relaxed),
            ..self.pool.stats()
        }
    }

    fn reset_peak(&self) {
        self.pool.reset_peak();
    }

    fn set_budget(&self, bytes: Option<u64>) {
        self.pool.set_budget(bytes);
    }

    fn empty_cache(&self) {
        // A lost device has nothing left to free, and the next read reports it.
        _ = self.reclaim(Some(&mut self.state.lock()));
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Ok(Arc::new(GpuPass::new(self).upload(bytes)?))
    }

    fn download(&self, buffer: &Buffer, range: Range<usize>, done: OnDownload) {
        self.read_back(memory(buffer), range, done);
    }

    fn wait(&self) -> Result<()> {
        self.disk_cache.iter().for_each(DiskCache::save_if_due);
        self.idle()
    }

    fn begin(&self, is_timed: bool) -> Box<dyn Pass + '_> {
        let mut pass = GpuPass::new(self);
        pass.timings = is_timed.then(Vec::new);
        Box::new(pass)
    }
}

fn memory(buffer: &Buffer) -> &Memory {
    buffer.downcast_ref().expect("a GPU buffer")
}

impl Input<'_> {
    fn memory(&self) -> &Memory {
        memory(self.buffer())
    }
}

//! An open device, and all that lasts from one pass to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wgpu::BufferUsages;

use super::adapter::{Adapter, Capabilities};
use super::bind_groups::BindGroupCache;
use super::buffer::DeviceBuffer;
use super::completion::Completion;
use super::device::Device;
use super::pipeline::Compiler;
use super::pipeline_cache::PipelineCache;
use super::submitter::Submitter;
use crate::backend::Stats;
use crate::backend::pool::Pool;
use crate::ir::MAX_PARAMS_BYTES;
use crate::{Result, platform};

/// One uniform buffer of this size holds the parameters of all dispatches of a batch.
pub const PARAMS_BYTES: usize = 1 << 20;

pub struct Context {
    pub name: String,
    pub device: Arc<Device>,
    /// Must be flushed before any other use of the queue.
    pub submitter: Submitter,
    pub capabilities: Capabilities,
    pub pool: Pool<DeviceBuffer>,
    /// The idle staging buffers of small reads.
    pub staging_pool: Arc<Mutex<Vec<DeviceBuffer>>>,
    pub compiler: Compiler,
    /// Held by the open pass, except while it compiles.
    pub state: Mutex<State>,
    pub dispatches: AtomicU64,
    live_pipelines: Arc<AtomicU64>,
}

pub struct State {
    pub pipelines: PipelineCache,
    pub bind_groups: BindGroupCache,
    pub pool_evictions_seen: u64,
    pub params: DeviceBuffer,
    /// What has been uploaded since the last submission.
    pub staged_bytes: usize,
    /// The dispatches of the last submission, which the next is likely to have too.
    pub usual_dispatches: usize,
    /// Whether each kind of work on tensor cores passed its self-test, once that has run.
    pub self_tests: FxHashMap<&'static str, bool>,
}

impl Context {
    pub async fn open(adapter: &Adapter, webgpu_limits: bool) -> Result<Self> {
        let (raw, queue, capabilities) = adapter.open(webgpu_limits).await?;
        let device = Device::new(raw, queue, false)?;
        Self::new(capabilities, device)
    }

    pub fn new(capabilities: Capabilities, device: Arc<Device>) -> Result<Self> {
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let state = State {
            pipelines: PipelineCache::new(capabilities.arithmetic),
            bind_groups: BindGroupCache::new(),
            pool_evictions_seen: 0,
            params: device.create_buffer((PARAMS_BYTES + MAX_PARAMS_BYTES) as u64, usage)?,
            staged_bytes: 0,
            usual_dispatches: 0,
            self_tests: FxHashMap::default(),
        };
        let compiler = Compiler::new(&device);
        let completion = Completion::new(&device, &compiler, &state.params)?;
        // `Stats` counts kernels, and the marker is none.
        compiler.compilations.store(0, Ordering::Relaxed);
        Ok(Self {
            name: platform::gpu::name(&device.raw),
            submitter: Submitter::new(&device, &state.params, capabilities.budget, completion),
            live_pipelines: state.pipelines.len.clone(),
            state: Mutex::new(state),
            pool: Pool::new(capabilities.buffer_bytes),
            staging_pool: Arc::default(),
            compiler,
            device,
            capabilities,
            dispatches: 0.into(),
        })
    }

    pub fn stats(&self) -> Stats {
        Stats {
            dispatches: self.dispatches.load(Ordering::Relaxed),
            pipelines_compiled: self.compiler.compilations.load(Ordering::Relaxed),
            live_pipelines: self.live_pipelines.load(Ordering::Relaxed),
            ..self.pool.stats()
        }
    }

    /// Waits for all work so far.
    pub fn wait_idle(&self) -> Result<()> {
        self.device.alive()?;
        self.submitter.flush();
        self.device.wait(None)
    }

    /// Gives idle buffers back to the driver.
    pub fn reclaim(&self, state: Option<&mut State>) -> Result<()> {
        self.device.in_driver(|| {
            state.into_iter().for_each(|state| state.bind_groups.clear());
            self.pool.clear();
            self.staging_pool.lock().clear();
        })?;
        self.wait_idle()
    }
}

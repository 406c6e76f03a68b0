//! Choosing and opening a device.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::flush_lock::Flushes;
use super::{Waiting, interrupt, pending};
use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Gpu};
use crate::backend::{Backend, Stats};
use crate::error::block_on;
use crate::{DType, Error, Result, platform};

/// Where tensors live and ops run. Cheap to clone.
///
/// Asking for the same device twice gives equal handles, so their tensors mix.
#[derive(Clone)]
pub struct Device(Arc<Shared<dyn Backend>>);

pub(super) struct Shared<B: ?Sized> {
    plans_built: AtomicU64,
    flushes: Flushes,
    backend: B,
}

impl Device {
    pub(crate) fn new(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(Shared { plans_built: 0.into(), flushes: Flushes::default(), backend }))
    }

    /// The best real GPU, or the CPU where there is none.
    ///
    /// The environment variable `TAPEGRAD_DEVICE` overrides the choice: `cpu`, `gpu` (see
    /// [`Device::gpu`]), or `gpu:N` for the Nth adapter from 0.
    pub fn auto() -> Result<Self> {
        block_on("Device::auto", "use Device::auto_async", Self::auto_async())
    }

    /// [`Device::auto`], without blocking.
    pub async fn auto_async() -> Result<Self> {
        let choice = std::env::var_os("TAPEGRAD_DEVICE").unwrap_or_default();
        let choice = choice.to_string_lossy().trim().to_lowercase();
        let adapter = match choice.as_str() {
            "" | "auto" if Adapter::all().await.first().is_none_or(Adapter::is_software) => {
                return Ok(Self::cpu());
            }
            "cpu" => return Ok(Self::cpu()),
            "" | "auto" | "gpu" => Some(0),
            other => other.strip_prefix("gpu:").and_then(|index| index.parse().ok()),
        };
        let reason = format!("TAPEGRAD_DEVICE is {choice:?}, but must be cpu, gpu or gpu:N");
        GpuOptions::new().adapter(adapter.ok_or(Error::NoDevice { reason })?).open_async().await
    }

    /// The CPU back end, which uses every core. `RAYON_NUM_THREADS` limits it.
    pub fn cpu() -> Self {
        static CPU: LazyLock<Device> = LazyLock::new(|| Device::new(Cpu::new()));
        CPU.clone()
    }

    /// A CPU device for the library's own work, which no user's budget covers.
    pub(crate) fn private_cpu() -> &'static Self {
        static CPU: LazyLock<Device> = LazyLock::new(|| Device::new(Cpu::new()));
        &CPU
    }

    /// The best GPU adapter, even a software one. [`GpuOptions`] offers more choice.
    pub fn gpu() -> Result<Self> {
        block_on("Device::gpu", "use Device::gpu_async", Self::gpu_async())
    }

    /// [`Device::gpu`], without blocking.
    pub async fn gpu_async() -> Result<Self> {
        GpuOptions::new().open_async().await
    }

    /// `CPU`, or the adapter and its API, such as `NVIDIA H200 (Vulkan)`.
    pub fn name(&self) -> &str {
        self.backend().name()
    }

    /// Whether this device runs WGSL kernels.
    pub fn is_gpu(&self) -> bool {
        self.backend().is_gpu()
    }

    /// Starts this thread's pending work without waiting for it.
    ///
    /// Reads and optimizer steps do so by themselves. A benchmark needs it, because work whose
    /// result is dropped first never runs.
    pub fn flush(&self) {
        pending::flush(self, None);
    }

    /// Runs this thread's pending work and waits for it.
    ///
    /// Returns the first fault in the work that this thread has run since its last `sync`.
    pub fn sync(&self) -> Result<()> {
        let (op, advice) = ("sync", "use sync_async");
        // Both come before it takes the faults, which the next call must still find.
        if !platform::HAS_THREADS && self.backend().limits().is_asynchronous {
            return Err(Error::WouldBlock { op, advice });
        }
        interrupt::finish_pending_work(self)?;
        block_on(op, advice, self.finish(Waiting::Block))
    }

    /// [`Device::sync`], without blocking. It is for the calling thread's work, whichever awaits it.
    pub fn sync_async(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.finish(Waiting::Yield)
    }

    /// Counters of the work that has run, and of memory.
    pub fn stats(&self) -> Stats {
        Stats { plans_built: self.0.plans_built.load(Ordering::Relaxed), ..self.backend().stats() }
    }

    /// Starts [`Stats::peak_bytes`] again from the bytes now in use.
    pub fn reset_peak_bytes(&self) {
        self.backend().reset_peak();
    }

    /// Limits the memory of this device's tensors, in use and cached together, or lifts the limit.
    ///
    /// An allocation that would pass it empties the cache first, and only then fails with
    /// [`Error::OutOfMemory`]. Sizes count as in [`Stats`], rounded up by at most an eighth.
    /// The driver's own memory, and what a read or an upload needs on the host, do not count.
    ///
    /// ```
    /// use tapegrad::prelude::*;
    ///
    /// let rng = Generator::new(0, &Device::auto()?);
    /// rng.device().set_memory_budget(Some(1 << 20));
    /// assert!(Tensor::rand([1 << 20], &rng).to_vec::<f32>().is_err());
    /// assert!(Tensor::rand([1 << 10], &rng).to_vec::<f32>().is_ok());
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    pub fn set_memory_budget(&self, bytes: Option<u64>) {
        self.backend().set_budget(bytes);
        if bytes.is_some() {
            self.empty_cache();
        }
    }

    /// Frees the buffers that wait to be used again, for other programs' sake. It waits for the work
    /// that has been started. An allocation that fails does this by itself.
    pub fn empty_cache(&self) {
        self.backend().empty_cache();
    }

    pub(super) fn note_plan(&self) {
        self.0.plans_built.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn supports(&self, dtype: DType) -> bool {
        dtype.to_real() != DType::F64 || self.backend().limits().has_f64
    }

    /// The size of the largest tensor.
    pub(crate) fn max_bytes(&self) -> usize {
        self.backend().limits().max_bytes
    }

    pub(crate) fn reads_halves(&self) -> bool {
        self.backend().limits().reads_halves
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &self.0.backend
    }

    #[cfg(any(test, feature = "wgpu-31"))]
    pub(crate) fn as_gpu(&self) -> &Gpu {
        (self.backend() as &dyn std::any::Any).downcast_ref().expect("the caller has checked")
    }

    pub(super) fn flushes(&self) -> &Flushes {
        &self.0.flushes
    }

    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// While this lives no other device gets the same [`Self::id`]. It does not keep this one open.
    pub(super) fn reserve_id(&self) -> Weak<Shared<dyn Backend>> {
        Arc::downgrade(&self.0)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Which GPU to open, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuOptions {
    adapter: usize,
    webgpu_limits: bool,
}

/// GPUs stay open until the process ends: NVIDIA's driver can crash if one is dropped during exit.
static OPENED: Mutex<Vec<(GpuOptions, Device)>> = Mutex::new(Vec::new());

impl GpuOptions {
    /// The best adapter, with all that it offers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the adapter at `index`. Discrete GPUs come first, and software adapters last.
    #[must_use]
    pub fn adapter(self, index: usize) -> Self {
        Self { adapter: index, ..self }
    }

    /// Keeps to WebGPU's default limits, with no optional feature, to test for the weakest GPUs.
    #[must_use]
    pub fn webgpu_limits(self, enabled: bool) -> Self {
        Self { webgpu_limits: enabled, ..self }
    }

    /// Opens the device, or returns the one that these options opened before.
    pub fn open(&self) -> Result<Device> {
        block_on("GpuOptions::open", "use open_async", self.open_async())
    }

    /// [`GpuOptions::open`], without blocking.
    pub async fn open_async(&self) -> Result<Device> {
        if let Some(device) = self.find(&OPENED.lock()) {
            return Ok(device);
        }
        let adapters = Adapter::all().await;
        let adapter = adapters.get(self.adapter).ok_or_else(|| self.no_such_adapter(adapters))?;
        let device = Device::new(Gpu::open(adapter, self.webgpu_limits).await?);
        // If another thread was quicker, its device comes first and serves both.
        let mut opened = OPENED.lock();
        opened.push((self.clone(), device.clone()));
        Ok(self.find(&opened).unwrap_or(device))
    }

    fn find(&self, opened: &[(Self, Device)]) -> Option<Device> {
        opened.iter().find(|(options, _)| options == self).map(|(_, device)| device.clone())
    }

    fn no_such_adapter(&self, adapters: &[Adapter]) -> Error {
        let names: Vec<_> =
            adapters.iter().enumerate().map(|(i, a)| format!("{i}: {}", a.name())).collect();
        let reason = if names.is_empty() {
            format!("no GPU adapter was found; {}", platform::gpu::NO_ADAPTER_ADVICE)
        } else {
            format!("there is no GPU adapter {}, only {}", self.adapter, names.join(", "))
        };
        Error::NoDevice { reason }
    }
}

//! Choosing and opening a device.

use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{Waiting, pending};
use crate::backend::cpu::Cpu;
use crate::backend::gpu::{Adapter, Gpu};
use crate::backend::{Backend, Stats};
use crate::{DType, Error, Result};

/// Where tensors live and ops run. Cheap to clone.
///
/// Asking for the same device twice gives equal handles, so their tensors mix.
#[derive(Clone)]
pub struct Device(Arc<dyn Backend>);

impl Device {
    /// The best real GPU, or the CPU where there is none.
    ///
    /// The environment variable `TAPEGRAD_DEVICE` overrides the choice: `cpu`, `gpu` (see
    /// [`Device::gpu`]), or `gpu:N` for the Nth adapter from 0.
    pub fn auto() -> Result<Self> {
        pollster::block_on(Self::auto_async())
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
        static CPU: LazyLock<Device> = LazyLock::new(|| Device(Arc::new(Cpu::new())));
        CPU.clone()
    }

    /// The best GPU adapter, even a software one. [`GpuOptions`] offers more choice.
    pub fn gpu() -> Result<Self> {
        GpuOptions::new().open()
    }

    /// [`Device::gpu`], without blocking.
    pub async fn gpu_async() -> Result<Self> {
        GpuOptions::new().open_async().await
    }

    /// `CPU`, or the adapter and its API, such as `NVIDIA H200 (Vulkan)`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// Whether this device runs WGSL kernels.
    pub fn is_gpu(&self) -> bool {
        self.0.is_gpu()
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
        pollster::block_on(self.finish(Waiting::Block))
    }

    /// [`Device::sync`], without blocking.
    pub async fn sync_async(&self) -> Result<()> {
        self.finish(Waiting::Yield).await
    }

    /// Counters of the work that has run, and of memory.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Starts [`Stats::peak_bytes`] again from the bytes now in use.
    pub fn reset_peak_bytes(&self) {
        self.0.reset_peak();
    }

    pub(crate) fn supports(&self, dtype: DType) -> bool {
        dtype != DType::F64 || !self.is_gpu()
    }

    /// The size of the largest tensor.
    pub(crate) fn max_bytes(&self) -> usize {
        self.0.max_bytes()
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.0
    }

    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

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
        pollster::block_on(self.open_async())
    }

    /// [`GpuOptions::open`], without blocking.
    pub async fn open_async(&self) -> Result<Device> {
        if let Some(device) = self.find(&OPENED.lock()) {
            return Ok(device);
        }
        let adapters = Adapter::all().await;
        let adapter = adapters.get(self.adapter).ok_or_else(|| self.no_such_adapter(adapters))?;
        let device = Device(Arc::new(Gpu::open(adapter, self.webgpu_limits).await?));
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
            "no GPU adapter was found; install a Vulkan, Metal or DX12 driver, or use the CPU"
                .into()
        } else {
            format!("there is no GPU adapter {}, only {}", self.adapter, names.join(", "))
        };
        Error::NoDevice { reason }
    }
}

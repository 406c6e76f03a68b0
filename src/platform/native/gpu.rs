//! wgpu on Vulkan, Metal and DX12, where it reports errors at once and can be waited for.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use wgpu::{ErrorFilter, wgc};

use super::exit;

pub const MAY_HAVE_TENSOR_CORES: bool = true;

pub async fn adapters(instance: &wgpu::Instance) -> Vec<wgpu::Adapter> {
    instance.enumerate_adapters(wgpu::Backends::all()).await
}

/// What to ask for a device of `adapter`.
pub async fn renewed(_: &wgpu::Instance, adapter: &wgpu::Adapter) -> wgpu::Adapter {
    adapter.clone()
}

/// The adapter of `device`, and its API.
pub fn name(device: &wgpu::Device) -> String {
    let info = device.adapter_info();
    format!("{} ({:?})", info.name, info.backend)
}

/// How many the adapter has, if its driver says, as NVIDIA's does through Vulkan.
#[cfg(any(windows, target_os = "linux"))]
pub fn multiprocessors(adapter: &wgpu::Adapter) -> Option<usize> {
    use ash::{nv::shader_sm_builtins, vk};

    // SAFETY: nothing is destroyed through the guard.
    let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = adapter.shared_instance();
    if instance.instance_api_version() < vk::API_VERSION_1_1
        || !adapter.physical_device_capabilities().supports_extension(shader_sm_builtins::NAME)
    {
        return None;
    }
    let mut counts = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let all = &mut vk::PhysicalDeviceProperties2::default().push_next(&mut counts);
    // SAFETY: the guard keeps the instance and its device alive. Vulkan 1.1 has this call, and the
    // extension this structure.
    unsafe {
        instance.raw_instance().get_physical_device_properties2(adapter.raw_physical_device(), all);
    }
    Some(counts.shader_sm_count as usize).filter(|&count| count > 0)
}

#[cfg(not(any(windows, target_os = "linux")))]
pub fn multiprocessors(_: &wgpu::Adapter) -> Option<usize> {
    None
}

/// What to tell a user who has no adapter.
pub const NO_ADAPTER_ADVICE: &str = "install a Vulkan, Metal or DX12 driver, or use the CPU";

/// What `calls` return, unless they panic, and the errors that they raise.
pub fn catch_errors<T>(
    device: &wgpu::Device,
    calls: impl FnOnce() -> T,
) -> (Option<T>, Vec<wgpu::Error>) {
    let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
    let scopes = filters.map(|filter| device.push_error_scope(filter));
    // wgpu panics on some failures of the driver, and naga on some shaders.
    let outcome = catch_unwind(AssertUnwindSafe(calls));
    let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
    (outcome.ok(), errors.collect())
}

/// Called as the last use of `buffer` is recorded. Dropping it is enough here.
pub fn free(buffer: &wgpu::Buffer) {
    if exit::must_leak() {
        std::mem::forget(buffer.clone());
    }
}

/// wgpu tells of a lost device only through a callback, which an application that lends us its
/// device keeps for itself, and its `poll` then panics. So we submit and poll through wgpu's core.
pub struct Core {
    pub device: Arc<wgc::device::Device>,
    queue: Arc<wgc::device::queue::Queue>,
}

impl Core {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Arc<Self>, &'static str> {
        let both = device.as_core().zip(queue.as_core());
        let (device, queue) = both.ok_or("it is not on one of wgpu's native back ends")?;
        let core = Arc::new(Self { device, queue });
        exit::watch(&core);
        Ok(core)
    }

    #[cfg(feature = "wgpu-31")]
    pub fn has_its_own_queue(&self) -> bool {
        self.device.get_queue().is_some_and(|own| Arc::ptr_eq(&own, &self.queue))
    }

    pub fn is_valid(&self) -> bool {
        self.device.is_valid()
    }

    /// wgpu's own call takes naga's IR only with a feature that adds a dependency.
    ///
    /// # Safety
    ///
    /// As for [`wgpu::Device::create_shader_module_trusted`].
    pub unsafe fn create_module(
        &self,
        label: Option<&str>,
        module: wgpu::naga::Module,
        runtime_checks: wgpu::ShaderRuntimeChecks,
    ) -> wgpu::ShaderModule {
        let label = label.map(Into::into);
        let descriptor = wgc::pipeline::ShaderModuleDescriptor { label, runtime_checks };
        let source = wgc::pipeline::ShaderModuleSource::Naga(Cow::Owned(module));
        wgpu::ShaderModule::from_core(self.device.create_shader_module(&descriptor, source))
    }

    /// The submission's index, unless it was refused.
    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Option<u64> {
        self.queue.submit(commands.as_core().as_slice())
    }

    /// Waits for the submission `index`, or else for all, and runs the callbacks that are due.
    pub fn wait(&self, index: Option<u64>) -> Result<(), String> {
        let wait = wgpu::wgt::PollType::Wait { submission_index: index, timeout: None };
        self.device.poll(wait).map(drop).map_err(|error| error.to_string())
    }

    /// [`Self::wait`], for up to `timeout`. False only if that ran out.
    pub fn finishes_within(&self, timeout: Duration, index: Option<u64>) -> bool {
        let wait = wgpu::wgt::PollType::Wait { submission_index: index, timeout: Some(timeout) };
        let outcome = self.device.poll(wait).map_err(|error| error.to_poll_error());
        !matches!(outcome, Err(Some(wgpu::PollError::Timeout)))
    }

    /// Waits up to `timeout` for the work in flight. It needs no thread-local state.
    pub(super) fn drain(&self, timeout: Duration) {
        if self.is_valid() {
            _ = catch_unwind(AssertUnwindSafe(|| self.finishes_within(timeout, None)));
        }
    }
}

//! wgpu on a browser's WebGPU, which reports errors later and cannot be waited for.

use std::borrow::Cow;
use std::sync::Arc;

/// Saying so keeps naga's parser, a fifth of the download, out of programs that have no shader of their own.
pub const MAY_HAVE_TENSOR_CORES: bool = false;

/// A browser offers one adapter for each request.
pub async fn adapters(instance: &wgpu::Instance) -> Vec<wgpu::Adapter> {
    let power_preference = wgpu::PowerPreference::HighPerformance;
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    Vec::from_iter(instance.request_adapter(&options).await)
}

/// An adapter gives only one device.
pub async fn renewed(instance: &wgpu::Instance, adapter: &wgpu::Adapter) -> wgpu::Adapter {
    adapters(instance).await.pop().unwrap_or_else(|| adapter.clone())
}

/// Browsers withhold the description that wgpu takes for the name.
pub fn name(device: &wgpu::Device) -> String {
    let Some(info) = device.as_webgpu().map(|device| device.adapter_info()) else {
        return device.adapter_info().name;
    };
    let parts = [info.vendor(), info.architecture(), info.description(), "(WebGPU)".into()];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
}

pub fn multiprocessors(_: &wgpu::Adapter) -> Option<usize> {
    None
}

pub const NO_ADAPTER_ADVICE: &str = "this browser offers no WebGPU to this page, which must be on https or localhost; or use the CPU";

/// Errors come too late to belong to one value. They reach the device's handler, and the work that they
/// concern is never run, which the next read finds out.
pub fn catch_errors<T>(
    _: &wgpu::Device,
    calls: impl FnOnce() -> T,
) -> (Option<T>, Vec<wgpu::Error>) {
    (Some(calls()), Vec::new())
}

/// The garbage collector does not know what a buffer costs. This waits for the running task to end, by
/// when all the work that uses it has been submitted.
pub fn free(buffer: &wgpu::Buffer) {
    let buffer = buffer.clone();
    wasm_bindgen_futures::spawn_local(async move { buffer.destroy() });
}

pub struct Core {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

impl Core {
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Arc<Self>, &'static str> {
        Ok(Arc::new(Self { device: device.clone(), queue: queue.clone() }))
    }

    /// WebGPU cannot tell.
    #[cfg(feature = "wgpu-31")]
    pub fn has_its_own_queue(&self) -> bool {
        true
    }

    pub fn is_valid(&self) -> bool {
        true
    }

    /// # Safety
    ///
    /// A browser makes all its checks, whatever it is asked. The signature is that of the native call.
    pub unsafe fn create_module(
        &self,
        label: Option<&str>,
        module: wgpu::naga::Module,
        _: wgpu::ShaderRuntimeChecks,
    ) -> wgpu::ShaderModule {
        let source = wgpu::ShaderSource::Naga(Cow::Owned(module));
        self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source })
    }

    pub fn submit(&self, commands: wgpu::CommandBuffer) -> Option<u64> {
        self.queue.submit([commands]);
        Some(0)
    }

    /// The browser runs callbacks by itself, once the running task has ended.
    pub fn wait(&self, _: Option<u64>) -> Result<(), String> {
        Ok(())
    }

    pub fn finishes_within(&self, _: std::time::Duration, _: Option<u64>) -> bool {
        true
    }
}

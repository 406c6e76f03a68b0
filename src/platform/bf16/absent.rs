//! Only Vulkan has cooperative matrices of bf16.

pub fn open(
    _: &wgpu::Adapter,
    _: &wgpu::DeviceDescriptor,
    _: [usize; 3],
) -> Option<(wgpu::Device, wgpu::Queue)> {
    None
}

/// # Safety
///
/// The device must be from [`open`].
pub unsafe fn create_module(
    _: &wgpu::Device,
    _: Option<&str>,
    _: &wgpu::naga::Module,
    _: &[u32],
    _: bool,
) -> wgpu::ShaderModule {
    unreachable!("no device has fragments of bf16")
}

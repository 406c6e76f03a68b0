//! What wgpu says of this machine's adapters.

use wgpu::{Backend, DeviceType};

pub struct Adapter {
    pub info: wgpu::AdapterInfo,
    pub limits: wgpu::Limits,
    /// The m, n and k of its cooperative matrices that multiply f16 and sum in f32.
    pub matrices: Vec<[u32; 3]>,
}

impl Adapter {
    fn new(adapter: wgpu::Adapter) -> Self {
        use wgpu::CooperativeScalarType::{F16, F32};
        let matrices = (adapter.cooperative_matrix_properties().iter())
            .filter(|listed| (listed.ab_type, listed.cr_type) == (F16, F32))
            .map(|listed| [listed.m_size, listed.n_size, listed.k_size])
            .collect();
        Self { info: adapter.get_info(), limits: adapter.limits(), matrices }
    }

    /// As [`tapegrad::Device::name`] gives it.
    pub fn name(&self) -> String {
        format!("{} ({:?})", self.info.name, self.info.backend)
    }

    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }
}

/// In the order of [`tapegrad::GpuOptions::adapter`].
pub fn all() -> Vec<Adapter> {
    let descriptor = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    // It stays open, as tapegrad's own does: a driver may crash as it is unloaded.
    let instance = Box::leak(Box::new(wgpu::Instance::new(descriptor.with_env())));
    let found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    let mut adapters = Vec::from_iter(found.into_iter().map(Adapter::new));
    adapters.sort_by_key(|adapter| {
        let kind = adapter.info.device_type;
        let is_not = [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu].map(|best| kind != best);
        (is_not, adapter.is_software(), adapter.info.backend != Backend::Vulkan)
    });
    adapters
}

/// Why there is no adapter `index` among `count`, and what to do.
pub fn absence(index: usize, count: usize) -> String {
    if count > 0 {
        return format!("there is no adapter {index}; the last is {}", count - 1);
    }
    let remedy = match std::env::consts::OS {
        "windows" => "Install the graphics driver from your GPU's maker",
        "macos" => "It takes a GPU with Metal, which a virtual machine may lack",
        _ => {
            "Install the Vulkan loader and your GPU's Vulkan driver: on Debian and Ubuntu, libvulkan1 \
             and either mesa-vulkan-drivers or NVIDIA's driver. In a container, pass the GPU in"
        }
    };
    format!(
        "no GPU adapter was found, so tapegrad will use the CPU.\n{remedy}.\n\
         WGPU_BACKEND and VK_DRIVER_FILES hide adapters, so see that neither is set by mistake."
    )
}

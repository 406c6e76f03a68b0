//! Choosing an adapter, opening it, and what the kernels may assume of it.

use std::sync::{LazyLock, OnceLock};

use wgpu::{Backend, DeviceType, Features};

use super::tensor_cores::{TENSOR_CORE_FEATURES, TensorCores};
use super::work_budget::WorkBudget;
use crate::backend::MAX_BINDINGS;
use crate::backend::gpu::shader::Arithmetic;
use crate::platform::{self, bf16, exit};
use crate::{Error, Result};

/// Keeps every position in a buffer, and the sum of two, within a `u32`.
const MAX_BUFFER_BYTES: u64 = 1 << 31;

const OPTIONAL_FEATURES: Features =
    Features::PIPELINE_CACHE.union(Features::TIMESTAMP_QUERY).union(Features::SHADER_INT64);

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub buffer_bytes: u64,
    /// The storage buffers of one dispatch.
    pub bindings: usize,
    pub workgroup_bytes: usize,
    pub is_software: bool,
    /// Whether unrolled loops take many seconds to compile, as they do for lavapipe and for FXC.
    pub compiles_slowly: bool,
    pub arithmetic: Arithmetic,
    /// Whether shaders may multiply in u64. Only the speed of random numbers depends on that.
    pub has_u64: bool,
    pub params_alignment: usize,
    /// An estimate from the adapter's kind, which decides how work is divided to fill it.
    pub multiprocessors: usize,
    /// The driver's own count, or else that estimate. The few large workgroups of a matmul on tensor cores
    /// run in waves, so an error of a few percent can cost a whole wave.
    pub exact_multiprocessors: usize,
    pub tensor_cores: Option<TensorCores>,
    /// Whether those also multiply bf16, in the same shape.
    pub has_bf16_fragments: bool,
    pub budget: WorkBudget,
}

impl Capabilities {
    pub fn new(adapter: &Adapter, device: &wgpu::Device) -> Self {
        let (info, limits) = (adapter.0.get_info(), device.limits());
        let multiprocessors = match info.device_type {
            DeviceType::DiscreteGpu => 128,
            DeviceType::Cpu => 4,
            _ => 16,
        };
        let tensor_cores = TensorCores::of(&adapter.0, device.features(), &limits);
        Self {
            // A read's staging buffer is a word longer than what it reads.
            buffer_bytes: MAX_BUFFER_BYTES
                .min(limits.max_storage_buffer_binding_size)
                .min(limits.max_buffer_size - 4),
            // Two more hold the parameters and, on Metal, the others' sizes.
            bindings: (limits.max_storage_buffers_per_shader_stage)
                .min(limits.max_buffers_and_acceleration_structures_per_shader_stage - 2)
                as usize,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            is_software: adapter.is_software(),
            compiles_slowly: adapter.is_software() || info.backend == Backend::Dx12,
            arithmetic: match (info.backend, &*info.driver) {
                (Backend::Vulkan, "NVIDIA") => Arithmetic::Ieee,
                (Backend::Dx12, _) => Arithmetic::Regrouping,
                _ => Arithmetic::Unknown,
            },
            // Software without tensor cores goes without, so that the tests run both kinds of code.
            has_u64: info.backend == Backend::Vulkan
                && (tensor_cores.is_some() || !adapter.is_software())
                && device.features().contains(Features::SHADER_INT64),
            params_alignment: limits.min_uniform_buffer_offset_alignment as usize,
            multiprocessors,
            exact_multiprocessors: platform::gpu::multiprocessors(&adapter.0)
                .unwrap_or(multiprocessors),
            tensor_cores,
            has_bf16_fragments: false,
            budget: WorkBudget::new(info.device_type, tensor_cores.is_some(), multiprocessors),
        }
    }

    /// The storage buffers that the planner may give one kernel.
    pub fn usable_bindings(&self) -> usize {
        // A matmul on tensor cores also binds its scales and its fallback mask.
        (self.bindings - 2 * usize::from(self.tensor_cores.is_some())).min(MAX_BINDINGS)
    }

    /// The kernels count on WebGPU's defaults for compute shaders, without asking.
    pub fn check_limits(limits: &wgpu::Limits) -> Result<(), String> {
        let mut lacking = Vec::new();
        wgpu::Limits::default().check_limits_with_fail_fn(limits, false, |name, needed, given| {
            if name.starts_with("max_compute") || name == "max_storage_buffers_per_shader_stage" {
                lacking.push(format!("{name} is {given}, but must be at least {needed}"));
            }
        });
        if lacking.is_empty() { Ok(()) } else { Err(lacking.join("; ")) }
    }
}

/// Loading the drivers is slow, so it happens once.
static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // A debug build would otherwise turn on the driver's validation layers, which are slow.
    descriptor.flags = wgpu::InstanceFlags::empty();
    wgpu::Instance::new(descriptor.with_env())
});

pub(crate) struct Adapter(pub wgpu::Adapter);

impl Adapter {
    /// Every adapter, the most capable kind first.
    pub async fn all() -> &'static [Self] {
        static ADAPTERS: OnceLock<Vec<Adapter>> = OnceLock::new();
        if let Some(adapters) = ADAPTERS.get() {
            return adapters;
        }
        let mut adapters = platform::gpu::adapters(&INSTANCE).await;
        adapters.sort_by_key(|adapter| {
            let info = adapter.get_info();
            let kind = match info.device_type {
                DeviceType::DiscreteGpu => 0,
                DeviceType::IntegratedGpu => 1,
                DeviceType::VirtualGpu | DeviceType::Other => 2,
                DeviceType::Cpu => 3,
            };
            (kind, info.backend != Backend::Vulkan)
        });
        ADAPTERS.get_or_init(|| adapters.into_iter().map(Self).collect())
    }

    pub fn name(&self) -> String {
        let info = self.0.get_info();
        format!("{} ({:?})", info.name, info.backend)
    }

    pub fn is_software(&self) -> bool {
        self.0.get_info().device_type == DeviceType::Cpu
    }

    pub fn useful_features(&self) -> Features {
        let cores = TensorCores::of(&self.0, self.0.features(), &self.0.limits());
        let for_cores = if cores.is_some() { TENSOR_CORE_FEATURES } else { Features::empty() };
        self.0.features() & OPTIONAL_FEATURES | for_cores
    }

    /// With `webgpu_limits`, the device gets WebGPU's default limits and no optional feature.
    pub async fn open(
        &self,
        webgpu_limits: bool,
    ) -> Result<(wgpu::Device, wgpu::Queue, Capabilities)> {
        let mut descriptor = wgpu::DeviceDescriptor::default();
        if !webgpu_limits {
            descriptor.required_limits = self.0.limits();
            descriptor.required_features = self.useful_features();
        }
        if descriptor.required_features.contains(TENSOR_CORE_FEATURES) {
            // SAFETY: the one experimental feature is cooperative matrices. Only our own kernels
            // use them, in a shape that the adapter lists and within their own workgroup memory.
            descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
        }
        let refused = |reason| Error::NoDevice { reason: format!("{}: {reason}", self.name()) };
        Capabilities::check_limits(&descriptor.required_limits).map_err(refused)?;
        exit::expect_own_process().map_err(|reason| refused(reason.into()))?;
        let adapter = platform::gpu::renewed(&INSTANCE, &self.0).await;
        let with_bf16 =
            TensorCores::of(&adapter, descriptor.required_features, &descriptor.required_limits)
                .filter(|_| {
                    std::env::var_os("TAPEGRAD_BF16_FRAGMENTS").is_none_or(|value| value != "0")
                })
                .and_then(|TensorCores { shape, .. }| {
                    bf16::open(&adapter, &descriptor, [shape.m, shape.n, shape.k])
                });
        let has_bf16_fragments = with_bf16.is_some();
        let (device, queue) = match with_bf16 {
            Some(opened) => opened,
            None => adapter
                .request_device(&descriptor)
                .await
                .map_err(|error| refused(error.to_string()))?,
        };
        let capabilities = Capabilities { has_bf16_fragments, ..Capabilities::new(self, &device) };
        Ok((device, queue, capabilities))
    }
}

/// An adapter's kind, API and driver.
type Family = (DeviceType, Backend, String);

/// The index of the adapter whose turn it is, as the ranks of a machine divide them among themselves.
pub(crate) async fn adapter_in_turn(turn: usize, accepts_software: bool) -> Option<usize> {
    let all = Adapter::all().await.iter().filter(|own| accepts_software || !own.is_software());
    let infos = all.map(|adapter| adapter.0.get_info());
    in_turn(turn, &Vec::from_iter(infos.map(|info| (info.device_type, info.backend, info.driver))))
}

/// Only those like the first, which is the best, take turns. That leaves out an integrated GPU beside
/// discrete ones, and a second listing of one card.
fn in_turn(turn: usize, families: &[Family]) -> Option<usize> {
    (0..families.len()).filter(|&index| families[index] == families[0]).cycle().nth(turn)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_under_webgpus_are_refused_by_name() {
        assert_eq!(Capabilities::check_limits(&wgpu::Limits::default()), Ok(()));
        let refusal = Capabilities::check_limits(&wgpu::Limits::downlevel_defaults()).unwrap_err();
        assert!(refusal.contains("per_shader_stage is 4, but must be at least 8"), "{refusal}");
    }

    #[test]
    fn ranks_take_turns_on_the_best_family() {
        let families = [
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVIDIA"),
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVK"),
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVIDIA"),
            (DeviceType::DiscreteGpu, Backend::Dx12, "NVIDIA"),
            (DeviceType::IntegratedGpu, Backend::Vulkan, "NVIDIA"),
        ];
        let families = families.map(|(kind, api, driver)| (kind, api, driver.to_string()));
        assert_eq!([0, 1, 2, 3].map(|turn| in_turn(turn, &families)), [0, 2, 0, 2].map(Some));
        assert_eq!(in_turn(1, &[]), None);
    }
}

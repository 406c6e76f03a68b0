//! Which of an adapter's cooperative matrices the kernels can use.

mod hardware;
pub mod naga_patches;

use wgpu::{AdapterInfo, CooperativeScalarType, Features};

use crate::ir::DType;

pub const TENSOR_CORE_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER);
/// Two more than the planner counts on.
const TENSOR_CORE_BINDINGS: u32 = 10;
/// Of the largest workgroup.
const MAX_SUBGROUPS: u32 = 8;

/// A subgroup's matrix multiply-accumulate: `[m, k]` times `[k, n]`, added to `[m, n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MmaShape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub operand: DType,
    pub accumulator: DType,
}

/// The shapes that the kernels can use, the best first.
const SHAPES: [MmaShape; 6] = [
    MmaShape::f16(16, 16, 16),
    MmaShape::f16(16, 8, 16),
    MmaShape::f16(8, 16, 16),
    MmaShape::f16(16, 8, 8),
    MmaShape::f16(8, 8, 16),
    MmaShape::f16(8, 8, 8),
];

impl MmaShape {
    /// With sums in f32.
    pub const fn f16(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, operand: DType::F16, accumulator: DType::F32 }
    }

    /// Those that the adapter lists and the kernels can use, the best first.
    pub fn all_of(adapter: &wgpu::Adapter) -> Vec<Self> {
        let listed = adapter.cooperative_matrix_properties();
        let listed = Vec::from_iter(listed.iter().filter_map(Self::of));
        SHAPES.into_iter().filter(|shape| listed.contains(shape)).collect()
    }

    fn of(listed: &wgpu::CooperativeMatrixProperties) -> Option<Self> {
        let dtype = |scalar| match scalar {
            CooperativeScalarType::F16 => Some(DType::F16),
            CooperativeScalarType::F32 => Some(DType::F32),
            _ => None,
        };
        let [m, n, k] = [listed.m_size, listed.n_size, listed.k_size].map(|size| size as usize);
        Some(Self { m, n, k, operand: dtype(listed.ab_type)?, accumulator: dtype(listed.cr_type)? })
    }

    /// The side of the least square that each of the three fragments tiles.
    pub fn block(self) -> usize {
        self.m.max(self.n).max(self.k)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCores {
    pub shape: MmaShape,
    /// The driver chooses a subgroup's size between these, for each shader. wgpu cannot ask for one.
    pub min_subgroup: usize,
    pub max_subgroup: usize,
    /// The f32 sums that a subgroup can keep in its registers, beside its operands.
    pub max_sums: usize,
    /// Whether a subgroup is the SIMD lanes of a CPU.
    pub is_in_lockstep: bool,
    /// Whether plain WGSL stands in for the fragments, so that any shape runs.
    #[cfg(test)]
    pub is_simulated: bool,
}

impl TensorCores {
    /// Those of a device that `adapter` opens with these features and limits.
    pub fn of(adapter: &wgpu::Adapter, features: Features, limits: &wgpu::Limits) -> Option<Self> {
        let info = adapter.get_info();
        let is_required =
            std::env::var_os("TAPEGRAD_REQUIRE_TENSOR_CORES").is_some_and(|value| value == "1");
        let max_threads =
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        // The kernels load fragments through vector pointers, which only SPIR-V allows.
        let can_run = info.backend == wgpu::Backend::Vulkan
            && features.contains(TENSOR_CORE_FEATURES)
            && limits.max_storage_buffers_per_shader_stage >= TENSOR_CORE_BINDINGS
            && max_threads >= MAX_SUBGROUPS * info.subgroup_max_size;
        let is_wanted = is_required || hardware::has_tensor_cores(&info);
        (can_run && is_wanted).then(|| Self::new(&info, &MmaShape::all_of(adapter)))?
    }

    fn new(info: &AdapterInfo, shapes: &[MmaShape]) -> Option<Self> {
        let max_subgroup = info.subgroup_max_size as usize;
        Some(Self {
            // A subgroup stores whole rows of the accumulator at once.
            shape: *shapes.iter().find(|shape| shape.n <= max_subgroup)?,
            min_subgroup: info.subgroup_min_size as usize,
            max_subgroup,
            max_sums: hardware::max_sums(info),
            is_in_lockstep: info.device_type == wgpu::DeviceType::Cpu,
            #[cfg(test)]
            is_simulated: false,
        })
    }
}

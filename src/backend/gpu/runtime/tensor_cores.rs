//! Which of an adapter's cooperative matrices the kernels can use.

use wgpu::{CooperativeScalarType, Features};

use crate::ir::DType;

pub const TENSOR_CORE_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER);
/// Two more than the planner counts on.
const TENSOR_CORE_BINDINGS: u32 = 10;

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
const SHAPES: [MmaShape; 2] = [
    MmaShape { m: 16, n: 16, k: 16, operand: DType::F16, accumulator: DType::F32 },
    MmaShape { m: 8, n: 8, k: 8, operand: DType::F16, accumulator: DType::F32 },
];

impl MmaShape {
    fn of(listed: &wgpu::CooperativeMatrixProperties) -> Option<Self> {
        let dtype = |scalar| match scalar {
            CooperativeScalarType::F16 => Some(DType::F16),
            CooperativeScalarType::F32 => Some(DType::F32),
            _ => None,
        };
        let [m, n, k] = [listed.m_size, listed.n_size, listed.k_size].map(|size| size as usize);
        Some(Self { m, n, k, operand: dtype(listed.ab_type)?, accumulator: dtype(listed.cr_type)? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCores {
    pub shape: MmaShape,
    /// The largest subgroup that the driver may choose.
    pub subgroup: usize,
    /// Whether it chooses no other.
    pub is_subgroup_exact: bool,
    /// Whether a subgroup is the SIMD lanes of a CPU.
    pub is_in_lockstep: bool,
}

impl TensorCores {
    /// Those of a device that `adapter` opens with these features and limits.
    pub fn of(adapter: &wgpu::Adapter, features: Features, limits: &wgpu::Limits) -> Option<Self> {
        let info = adapter.get_info();
        // The kernels load fragments through vector pointers, which only SPIR-V allows.
        if info.backend != wgpu::Backend::Vulkan
            || !features.contains(TENSOR_CORE_FEATURES)
            || limits.max_storage_buffers_per_shader_stage < TENSOR_CORE_BINDINGS
        {
            return None;
        }
        let listed = adapter.cooperative_matrix_properties();
        let listed = Vec::from_iter(listed.iter().filter_map(MmaShape::of));
        let subgroup = info.subgroup_max_size as usize;
        // Each thread moves at least a vec4 of the accumulator.
        let is_usable =
            |shape: &MmaShape| listed.contains(shape) && 4 * subgroup <= shape.m * shape.n;
        Some(Self {
            shape: SHAPES.into_iter().find(is_usable)?,
            subgroup,
            is_subgroup_exact: info.subgroup_min_size == info.subgroup_max_size,
            is_in_lockstep: info.device_type == wgpu::DeviceType::Cpu,
        })
    }
}

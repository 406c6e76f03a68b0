//! Opening a GPU for the tests of kernels.

use std::io::Write;

use bytemuck::cast_slice;
use half::vec::HalfFloatVecExt;
use half::{bf16, f16};

use crate::backend::gpu::runtime::{Adapter, Context, Encoder, GpuBuffer, TensorCores};
use crate::ir::DType;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

pub(in crate::backend::gpu) fn open() -> Option<Context> {
    let Some(adapter) = pollster::block_on(Adapter::all()).first() else {
        assert!(!is_set("TAPEGRAD_REQUIRE_GPU"), "no GPU adapter was found");
        _ = writeln!(std::io::stderr(), "GPU tests are NOT run: no adapter was found");
        return None;
    };
    Some(pollster::block_on(Context::open(adapter, false)).unwrap())
}

pub(in crate::backend::gpu) fn open_with_tensor_cores() -> Option<(Context, TensorCores)> {
    let gpu = open()?;
    let Some(cores) = gpu.capabilities.tensor_cores else {
        assert!(!is_set("TAPEGRAD_REQUIRE_TENSOR_CORES"), "{} has no tensor cores", gpu.name);
        _ = writeln!(std::io::stderr(), "tensor-core tests are NOT run: {} has none", gpu.name);
        return None;
    };
    Some((gpu, cores))
}

pub(super) fn upload_as(encoder: &mut Encoder, values: &[f32], dtype: DType) -> GpuBuffer {
    let uploaded = match dtype {
        DType::F16 => encoder.stream().upload(cast_slice(&Vec::<f16>::from_f32_slice(values))),
        DType::BF16 => encoder.stream().upload(cast_slice(&Vec::<bf16>::from_f32_slice(values))),
        _ => encoder.stream().upload(cast_slice(values)),
    };
    uploaded.unwrap()
}

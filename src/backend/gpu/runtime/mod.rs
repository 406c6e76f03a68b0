//! The device, and how work reaches it.

mod adapter;
mod batch;
mod bind_groups;
mod buffer;
mod completion;
mod context;
mod device;
mod disk_cache;
mod dispatch_cache;
mod encoder;
mod pipeline;
mod pipeline_cache;
mod readback;
mod stream;
mod submitter;
mod tensor_cores;
mod timing;
mod work_budget;

pub(super) use self::adapter::Capabilities;
pub(crate) use self::adapter::{Adapter, adapter_in_turn};
pub(super) use self::batch::Grid;
pub(super) use self::buffer::{GpuBuffer, gpu_buffer};
pub(super) use self::context::Context;
#[cfg(any(test, feature = "wgpu-31"))]
pub(super) use self::device::Device;
pub(super) use self::encoder::Encoder;
#[cfg(test)]
pub(super) use self::tensor_cores::naga_patches;
pub(super) use self::tensor_cores::{MmaShape, TensorCores};
#[cfg(test)]
pub(super) use self::work_budget::WorkBudget;

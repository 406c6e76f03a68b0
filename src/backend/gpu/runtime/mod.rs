//! The device, and how work reaches it.

pub(super) mod adapter;
pub(super) mod bind_layout;
pub(super) mod device;
pub(super) mod disk_cache;
pub(super) mod dispatch_cache;
pub(super) mod exit;
pub(super) mod pass;
pub(super) mod peers;
pub(super) mod pipelines;
pub(super) mod readback;
pub(super) mod submitter;
pub(super) mod timing;

pub(super) use self::adapter::{Capabilities, TensorCores};
pub(super) use self::pass::GpuPass;
pub(super) use self::pipelines::Pipeline;
use super::{Adapter, Gpu, kernels};
pub(super) use super::{Memory, memory};

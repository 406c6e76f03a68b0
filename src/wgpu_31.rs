//! Running on an application's own wgpu 31 device, and exchanging buffers with it.
//!
//! This module, behind the feature `wgpu-31`, is the only part of tapegrad that names wgpu's types.
//! Tensors never change and their memory is pooled, so an exchange is one copy on the GPU. It takes
//! its place in the device's queue when you call for it, between your own submissions.
//!
//! ```no_run
//! use tapegrad::prelude::*;
//! use tapegrad::wgpu_31::{self, wgpu};
//!
//! fn brighten(device: &Device, pixels: &wgpu::Buffer) -> tapegrad::Result<()> {
//!     let image = wgpu_31::from_buffer(pixels.slice(..), [480, 640, 4], DType::F32, device);
//!     wgpu_31::copy_to_buffer(&image.sqrt(), pixels.slice(..))
//! }
//!
//! # let (adapter, gpu, queue, pixels) = unimplemented!();
//! let device = wgpu_31::device(&adapter, &gpu, &queue)?;
//! brighten(&device, &pixels)?;
//! # Ok::<(), tapegrad::Error>(())
//! ```

pub use wgpu;
use wgpu::{BufferSlice, BufferUsages, COPY_BUFFER_ALIGNMENT};

use crate::backend::gpu::{Adapter, Gpu};
use crate::error::block_on;
use crate::ops::{expect_countable, expect_supported};
use crate::tensor::{Array, Waiting};
use crate::{DType, Device, Result, Tensor};

/// A [`Device`] that runs on your `device` and `queue`, which came from `adapter`.
///
/// Each call makes a device of its own, so call it once and clone the result. When the last clone
/// and the last tensor are dropped, all that tapegrad allocated is freed. Your handlers for errors
/// and for the device's loss stay in place. tapegrad polls the device, so your callbacks may run on
/// any thread that uses it, and must not use tensors.
///
/// It is an error if the device's limits for compute shaders are below WebGPU's defaults, or if the
/// three do not belong together.
pub fn device(
    adapter: &wgpu::Adapter,
    device: &wgpu::Device,
    queue: &wgpu::Queue,
) -> Result<Device> {
    Gpu::adopt(&Adapter(adapter.clone()), device, queue).map(Device::new)
}

/// The features of `adapter` that make tapegrad faster. It needs none.
///
/// Ask for them together with `adapter.limits()`. Those for tensor cores are experimental in wgpu,
/// and need your consent through [`wgpu::ExperimentalFeatures`].
pub fn useful_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    Adapter(adapter.clone()).useful_features()
}

/// A tensor of the row-major values that `source` holds after your submissions so far.
///
/// You may change the buffer as soon as this returns. A buffer that wgpu refuses, such as one that
/// is mapped or is from another device, gives a tensor whose reads are errors. A bool is a byte,
/// and is true unless that is 0.
///
/// # Panics
///
/// Unless the buffer has `COPY_SRC`, and the slice has just the tensor's bytes and both its ends
/// are multiples of 4.
#[track_caller]
pub fn from_buffer(
    source: BufferSlice<'_>,
    shape: impl AsRef<[usize]>,
    dtype: DType,
    device: &Device,
) -> Tensor {
    let (op, shape) = ("from_buffer", shape.as_ref());
    expect_countable(op, shape);
    expect_supported(op, dtype, device);
    expect_fit(op, source, BufferUsages::COPY_SRC, (shape, dtype, device));
    match dtype {
        DType::Bool => Tensor::from(Array::imported(source, DType::U8, shape, device)).ne(0),
        _ => Array::imported(source, dtype, shape, device).into(),
    }
}

/// Copies a tensor's row-major values to `target`, where your later submissions will find them.
///
/// It counts as a read: it fails as [`Tensor::to_vec`] does, and then leaves the buffer as it was.
/// It waits for the device only if the values depend on a check that only the device can make, such
/// as that of computed indices. So if the system kills the work behind them, it is a later call that
/// fails, such as the next copy or [`Device::sync`].
///
/// # Panics
///
/// Unless the buffer has `COPY_DST`, and the slice has just the tensor's bytes and both its ends
/// are multiples of 4.
#[track_caller]
pub fn copy_to_buffer(tensor: &Tensor, target: BufferSlice<'_>) -> Result<()> {
    let export = exportable(tensor, target).export(target, Waiting::Block);
    block_on("copy_to_buffer", "use copy_to_buffer_async", export)
}

/// [`copy_to_buffer`], without blocking.
#[track_caller]
pub fn copy_to_buffer_async<'a>(
    tensor: &Tensor,
    target: BufferSlice<'a>,
) -> impl Future<Output = Result<()>> + Send + use<'a> {
    let array = exportable(tensor, target).clone();
    async move { array.export(target, Waiting::Yield).await }
}

#[track_caller]
fn exportable<'t>(tensor: &'t Tensor, target: BufferSlice) -> &'t Array {
    let (op, form) = ("copy_to_buffer", (tensor.shape(), tensor.dtype(), tensor.device()));
    expect_fit(op, target, BufferUsages::COPY_DST, form);
    tensor.values(op)
}

#[track_caller]
fn expect_fit(
    op: &str,
    slice: BufferSlice,
    usage: BufferUsages,
    (shape, dtype, device): (&[usize], DType, &Device),
) {
    check_device!(device.is_gpu(), "{op}: needs the device from wgpu_31::device, but got the CPU");
    check_usage!(slice.buffer().usage().contains(usage), "{op}: the buffer lacks {usage:?}");
    let (start, size) = (slice.offset(), slice.size());
    let bytes = shape.iter().product::<usize>() as u128 * dtype.size() as u128;
    let fits = bytes == size.into();
    check_shape!(fits, "{op}: {dtype} {shape:?} takes {bytes} bytes, but the slice has {size}");
    check_value!(
        [start, size].iter().all(|bytes| bytes.is_multiple_of(COPY_BUFFER_ALIGNMENT)),
        "{op}: wgpu copies whole words of 4 bytes, but the slice is {start}..{}; pad the tensor",
        start + size
    );
}

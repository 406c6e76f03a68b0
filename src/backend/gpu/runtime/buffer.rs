//! A device's buffers, and those from its pool.

use std::ops::Deref;

use crate::backend::pool::PooledBuffer;
use crate::backend::{Buffer, Input};
use crate::platform;

/// A buffer whose memory is freed once this has dropped and the work so far has run.
pub struct DeviceBuffer(pub wgpu::Buffer);

impl Deref for DeviceBuffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.0
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        platform::gpu::free(&self.0);
    }
}

/// It returns to the pool when it is dropped.
pub type GpuBuffer = PooledBuffer<DeviceBuffer>;

pub fn gpu_buffer(buffer: &Buffer) -> &GpuBuffer {
    buffer.downcast_ref().expect("a GPU buffer")
}

impl Input<'_> {
    pub(in crate::backend::gpu) fn gpu_buffer(&self) -> &GpuBuffer {
        gpu_buffer(self.buffer())
    }
}

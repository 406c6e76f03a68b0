//! Buffers from the device's pool.

use crate::backend::pool::PooledBuffer;
use crate::backend::{Buffer, Input};

/// It returns to the pool when it is dropped.
pub type GpuBuffer = PooledBuffer<wgpu::Buffer>;

pub fn gpu_buffer(buffer: &Buffer) -> &GpuBuffer {
    buffer.downcast_ref().expect("a GPU buffer")
}

impl Input<'_> {
    pub(in crate::backend::gpu) fn gpu_buffer(&self) -> &GpuBuffer {
        gpu_buffer(self.buffer())
    }
}

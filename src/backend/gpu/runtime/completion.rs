//! Proof that every submission ran to its end.
//!
//! When Metal or a browser drops a submission, its fence still passes and no error follows, so a read
//! would give whatever the buffers held before. So each compute pass ends with a marker, which adds its
//! batch's serial number to a total on the device. The host keeps the same sum, and every read brings
//! the total back with its values. The number travels with the batch's parameters and uploads, so
//! losing those spoils the total too.

use std::sync::Arc;

use wgpu::BufferUsages;

use super::batch::{Dispatch, Grid};
use super::bind_groups::BindLayout;
use super::buffer::DeviceBuffer;
use super::device::Device;
use super::pipeline::{Compiler, Pipeline, Text};
use crate::Result;

pub const TOTAL_BYTES: u64 = 4;

pub struct Completion {
    /// The total, and then a word through which a copy passes its serial number.
    pub total: DeviceBuffer,
    pub marker: Dispatch,
}

impl Completion {
    pub fn new(device: &Device, compiler: &Compiler, params: &wgpu::Buffer) -> Result<Self> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let total = device.create_padded_buffer(2 * TOTAL_BYTES, usage)?;
        // wgpu counts on DX12 to zero new memory, which wine's does not.
        device.guarded(|| device.queue.write_buffer(&total, 0, &[0; TOTAL_BYTES as usize]))?;
        let layout = Arc::new(device.guarded(|| BindLayout::ours(&device.raw, 0, 1))?);
        let bind = || layout.bind(&device.raw, params, [(&*total, None)].into_iter());
        let bind_group = Arc::new(device.guarded(bind)?);
        let text = Text::Plain(include_str!("completion.wgsl"));
        let pipeline = Arc::new(Pipeline::new("completion", text, layout));
        compiler.build_all([&*pipeline].into_iter())?;
        let grid = Grid { workgroups: [1; 3], work: 0 };
        let marker = Dispatch { pipeline, call: 0, bind_group, params_offset: 0, grid };
        Ok(Self { total, marker })
    }
}

//! Dispatches that are ready for the queue.

use std::sync::Arc;

use super::device::Device;
use super::pipeline::Pipeline;
use crate::platform;

#[derive(Clone)]
pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    /// Which call of `Pass::run` it belongs to.
    pub call: usize,
    pub bind_group: Arc<wgpu::BindGroup>,
    pub params_offset: u32,
    pub grid: Grid,
}

/// The workgroups of a dispatch, and their estimated work in the unit of `WorkBudget`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub workgroups: [usize; 3],
    pub work: u64,
}

impl Dispatch {
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.grid.workgroups.map(|count| count as u32);
        pass.set_pipeline(self.pipeline.built());
        pass.set_bind_group(0, &*self.bind_group, &[self.params_offset]);
        pass.dispatch_workgroups(x, y, z);
    }
}

/// Dispatches that share one write of the parameters. Their pipelines have been built.
#[derive(Default)]
pub struct Batch {
    pub dispatches: Vec<Dispatch>,
    /// The first word is left for the batch's serial number. Empty if the batch has no work.
    pub params: Vec<u32>,
    pub uploads: Vec<Upload>,
}

/// Bytes that have been staged for a buffer.
pub struct Upload {
    /// Dropping this adds its write to the queue, and so enters the driver.
    write: Option<wgpu::QueueWriteBufferView>,
    device: Arc<Device>,
}

impl Upload {
    pub fn new(write: wgpu::QueueWriteBufferView, device: &Arc<Device>) -> Self {
        Self { write: Some(write), device: device.clone() }
    }

    /// Under the device's guard, and after all earlier batches.
    pub fn enqueue(mut self) {
        self.write = None;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Self { write, device } = self;
        if write.is_some() {
            _ = device.in_driver(|| platform::gpu::catch_errors(&device.raw, || *write = None));
            // Any that is left must not reach a driver that is being unloaded.
            std::mem::forget(write.take());
        }
    }
}

impl Batch {
    /// One that only carries the uploads so far to the device.
    pub fn of_uploads() -> Self {
        Self { params: vec![0], ..Self::default() }
    }
}

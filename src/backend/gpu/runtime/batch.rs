//! Dispatches that are ready for the queue.

use std::sync::Arc;

use super::pipeline::Pipeline;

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
    /// Dropping one adds its write to the queue, which must happen after all earlier batches.
    pub uploads: Vec<wgpu::QueueWriteBufferView>,
}

impl Batch {
    /// One that only carries the uploads so far to the device.
    pub fn of_uploads() -> Self {
        Self { params: vec![0], ..Self::default() }
    }
}

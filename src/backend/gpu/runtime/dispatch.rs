//! One dispatch, ready to be encoded.

use std::sync::Arc;

use super::pipeline::Pipeline;

pub struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    /// Which call of `Pass::run` it belongs to.
    pub call: usize,
    pub bind_group: Arc<wgpu::BindGroup>,
    pub params_offset: u32,
    pub workgroups: [u32; 3],
}

impl Dispatch {
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        let [x, y, z] = self.workgroups;
        pass.set_pipeline(self.pipeline.built());
        pass.set_bind_group(0, &*self.bind_group, &[self.params_offset]);
        pass.dispatch_workgroups(x, y, z);
    }
}

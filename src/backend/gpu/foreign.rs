//! A device that an application owns, and copies between its buffers and ours.

use std::sync::Arc;

use super::Gpu;
use super::runtime::{Adapter, Capabilities, Context, Device, Encoder, gpu_buffer};
use crate::backend::Buffer;
use crate::{Error, Result};

impl Gpu {
    /// Leaves the device's callbacks as the application set them.
    pub fn adopt(adapter: &Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        let refused = |reason| Error::NoDevice { reason: format!("{}: {reason}", adapter.name()) };
        let ours = Device::new(device.clone(), queue.clone(), true)?;
        ours.alive()?;
        if device.adapter_info() != adapter.0.get_info() {
            return Err(refused("the device is from another adapter".into()));
        }
        if !ours.core.has_its_own_queue() {
            return Err(refused("the queue is from another device".into()));
        }
        Capabilities::check_limits(&device.limits()).map_err(refused)?;
        Context::new(Capabilities::new(adapter, device), ours).map(Self)
    }

    /// What `source` holds once the work submitted so far has run.
    pub fn import(&self, source: wgpu::BufferSlice) -> Result<Buffer> {
        let target = Encoder::new(&self.0).allocate(source.size() as usize)?;
        self.0.submitter.copy(source, target.slice(..source.size()))?;
        Ok(Arc::new(target))
    }

    /// Fills `target` from the byte `start` of `source`, before any work that is submitted later.
    pub fn export(&self, source: &Buffer, start: u64, target: wgpu::BufferSlice) -> Result<()> {
        self.0.submitter.copy(gpu_buffer(source).slice(start..start + target.size()), target)?;
        // Nothing here waits, so work that was killed is the error of a later call.
        self.0.confirm(Box::new(|_| ()));
        Ok(())
    }
}

//! A device that an application owns, and copies between its buffers and ours.

use std::sync::Arc;

use super::runtime::adapter::Capabilities;
use super::runtime::device::Link;
use super::runtime::pass::GpuPass;
use super::{Adapter, Gpu, memory};
use crate::backend::Buffer;
use crate::{Error, Result};

impl Gpu {
    /// Leaves the device's callbacks as the application set them.
    pub fn adopt(adapter: &Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        let refused = |reason| Error::NoDevice { reason: format!("{}: {reason}", adapter.name()) };
        let link = Link::new(device.clone(), queue.clone())?;
        link.alive()?;
        if device.adapter_info() != adapter.0.get_info() {
            return Err(refused("the device is from another adapter".into()));
        }
        if !link.has_its_own_queue() {
            return Err(refused("the queue is from another device".into()));
        }
        Capabilities::expect_enough(&device.limits()).map_err(refused)?;
        Self::new(adapter, link)
    }

    /// What `source` holds once the work submitted so far has run.
    pub fn import(&self, source: wgpu::BufferSlice) -> Result<Buffer> {
        let target = GpuPass::new(self).lease(source.size() as usize)?;
        self.copy(source, target.slice(..source.size()))?;
        Ok(Arc::new(target))
    }

    /// Fills `target` from the byte `start` of `source`, before any work that is submitted later.
    pub fn export(&self, source: &Buffer, start: u64, target: wgpu::BufferSlice) -> Result<()> {
        self.copy(memory(source).slice(start..start + target.size()), target)
    }

    fn copy(&self, from: wgpu::BufferSlice, to: wgpu::BufferSlice) -> Result<()> {
        // A posted batch may have yet to write the source, or to read what the target held before.
        self.courier.deliver();
        let copy = |encoder: &mut wgpu::CommandEncoder| {
            encoder.copy_buffer_to_buffer(
                from.buffer(),
                from.offset(),
                to.buffer(),
                to.offset(),
                from.size(),
            );
        };
        self.link.submit(copy).map(drop)
    }
}

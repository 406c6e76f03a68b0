//! Copying a buffer's bytes to the host.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use wgpu::BufferUsages;

use super::context::Context;
use crate::backend::OnDownload;
use crate::{Error, Result};

/// Reads up to this size, such as a loss at every step, reuse their staging buffers.
const POOLED_BYTES: u64 = 4096;
const MAX_POOLED: usize = 64;

impl Context {
    pub fn read_back(&self, buffer: &wgpu::Buffer, range: Range<usize>, done: OnDownload) {
        let skipped = range.start % 4;
        let aligned = (range.start - skipped) as u64..range.end.next_multiple_of(4) as u64;
        let staging = match self.stage(buffer, aligned) {
            Ok(staging) => staging,
            Err(error) => return done(Err(error)),
        };
        let (pool, device) = (self.staging_pool.clone(), Arc::downgrade(&self.device));
        let buffer = staging.clone();
        let on_mapped = move |mapped: Result<(), wgpu::BufferAsyncError>| {
            let view = mapped.map_err(|error| error.to_string());
            match view.and_then(|()| buffer.get_mapped_range(..).map_err(|error| error.to_string()))
            {
                Ok(view) => done(Ok(&view[skipped..][..range.len()])),
                Err(reason) => {
                    let loss = device.upgrade().and_then(|device| device.alive().err());
                    return done(Err(loss.unwrap_or(Error::DeviceLost { reason })));
                }
            }
            if buffer.size() == POOLED_BYTES && pool.lock().len() < MAX_POOLED {
                buffer.unmap();
                pool.lock().push(buffer);
            }
        };
        // If this fails, `done` has been told or dropped, and either is an error for the reader.
        _ = self.device.guarded(|| staging.map_async(wgpu::MapMode::Read, .., on_mapped));
    }

    /// Starts a copy of `range`, whose ends are multiples of 4, into memory that the host can map.
    fn stage(&self, buffer: &wgpu::Buffer, range: Range<u64>) -> Result<wgpu::Buffer> {
        self.submitter.flush();
        self.device.alive()?;
        let size = range.end - range.start;
        let pooled = if size <= POOLED_BYTES { self.staging_pool.lock().pop() } else { None };
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let create = || self.device.create_buffer(size.max(POOLED_BYTES), usage).ok();
        let staging = match pooled.or_else(create) {
            Some(staging) => staging,
            None => {
                // An open pass drops its own bind groups, when it sees that buffers were freed.
                self.reclaim(self.state.try_lock().as_deref_mut())?;
                let in_use = self.pool.stats().live_bytes;
                create().ok_or(Error::OutOfMemory { requested: size, in_use, budget: None })?
            }
        };
        self.device.submit(|encoder| {
            encoder.copy_buffer_to_buffer(buffer, range.start, &staging, 0, size);
        })?;
        Ok(staging)
    }

    /// Waits for the first `count` elements of `buffer`.
    pub fn read<T: Pod + Send>(&self, buffer: &wgpu::Buffer, count: usize) -> Result<Vec<T>> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let send =
            move |bytes: Result<&[u8]>| _ = sender.send(bytes.map(bytemuck::pod_collect_to_vec));
        self.read_back(buffer, 0..count * size_of::<T>(), Box::new(send));
        self.wait_idle()?;
        receiver.recv().map_err(|error| Error::DeviceLost { reason: error.to_string() })?
    }
}

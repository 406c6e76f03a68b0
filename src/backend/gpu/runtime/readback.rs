//! Copying a buffer's bytes to the host, if all the work before them ran.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use bytemuck::Pod;
use wgpu::BufferUsages;

use super::buffer::DeviceBuffer;
use super::completion::TOTAL_BYTES;
use super::context::Context;
use super::device::{Device, SubmissionIndex};
use crate::backend::OnDownload;
use crate::{Error, Result};

/// Reads up to this size, such as a loss at every step, reuse their staging buffers.
const POOLED_BYTES: u64 = 4096 + TOTAL_BYTES;
const MAX_POOLED: usize = 64;

const KILLED: &str = "work that was submitted to it did not run to its end; the system may have \
                      stopped it for taking too long";

/// A read that was submitted before the rest of its pass.
pub struct Prefetch {
    submission: SubmissionIndex,
    bytes: Receiver<Result<Vec<u8>>>,
}

impl Context {
    /// Returns the submission after which `done` is due, unless that has failed.
    pub fn read_back(
        &self,
        buffer: &wgpu::Buffer,
        range: Range<usize>,
        done: OnDownload,
    ) -> Option<SubmissionIndex> {
        let skipped = range.start % 4;
        let aligned = (range.start - skipped) as u64..range.end.next_multiple_of(4) as u64;
        self.map(Some(buffer.slice(aligned)), skipped..skipped + range.len(), done)
    }

    /// Tells `done` whether all the work so far ran, once it should have.
    pub fn confirm(&self, done: OnDownload) {
        self.map(None, 0..0, done);
    }

    pub(super) fn prefetch(&self, buffer: &wgpu::Buffer, bytes: usize) -> Option<Prefetch> {
        let (sender, receiver) = channel();
        let send = move |bytes: Result<&[u8]>| _ = sender.send(bytes.map(Vec::from));
        Some(Prefetch {
            submission: self.read_back(buffer, 0..bytes, Box::new(send))?,
            bytes: receiver,
        })
    }

    /// Waits for its submission, and for no later one.
    pub fn finish_prefetch(&self, prefetch: Prefetch) -> Result<Vec<u8>> {
        self.device.wait(Some(prefetch.submission))?;
        prefetch.bytes.recv().map_err(|error| self.device.lose(error))?
    }

    /// Waits up to `timeout` for the submission of `prefetch`, or else for all work so far.
    pub fn finishes_within(&self, timeout: Duration, prefetch: Option<&Prefetch>) -> bool {
        // The submitter's lock may be a parent process's.
        if self.device.alive().is_err() {
            return true;
        }
        if prefetch.is_none() {
            self.submitter.flush();
        }
        self.device.finishes_within(timeout, prefetch.map(|prefetch| prefetch.submission))
    }

    /// Hands the bytes `wanted` of `source` to `done`.
    fn map(
        &self,
        source: Option<wgpu::BufferSlice>,
        wanted: Range<usize>,
        done: OnDownload,
    ) -> Option<SubmissionIndex> {
        let size = source.map_or(0, |source| source.size());
        let staged = self.staging_buffer(size + TOTAL_BYTES).and_then(|staging| {
            // The total goes to the end, where no values ever lie.
            let copy = |encoder: &mut wgpu::CommandEncoder, total: &wgpu::Buffer| {
                if let Some(source) = source {
                    encoder.copy_buffer_to_buffer(
                        source.buffer(),
                        source.offset(),
                        &staging,
                        0,
                        size,
                    );
                }
                encoder.copy_buffer_to_buffer(
                    total,
                    0,
                    &staging,
                    staging.size() - TOTAL_BYTES,
                    TOTAL_BYTES,
                );
            };
            self.submitter.stage(copy).map(|staged| (staging, staged))
        });
        let (staging, (expected_total, submission)) = match staged {
            Ok(staged) => staged,
            Err(error) => {
                done(Err(error));
                return None;
            }
        };
        let (pool, device) = (self.staging_pool.clone(), Arc::downgrade(&self.device));
        let handle = wgpu::Buffer::clone(&staging);
        let on_mapped = move |mapped: Result<(), wgpu::BufferAsyncError>| {
            let view = mapped.map_err(|error| error.to_string());
            let view =
                view.and_then(|()| staging.get_mapped_range(..).map_err(|error| error.to_string()));
            let is_whole = |view: &[u8]| view.ends_with(&expected_total.to_ne_bytes());
            match view.and_then(|view| is_whole(&view).then_some(view).ok_or_else(|| KILLED.into()))
            {
                Ok(view) => done(Ok(&view[wanted])),
                Err(reason) => {
                    let lose = |device: Arc<Device>| {
                        device.alive().err().unwrap_or_else(|| device.lose(&reason))
                    };
                    let loss = device.upgrade().map(lose);
                    return done(Err(loss.unwrap_or(Error::DeviceLost { reason })));
                }
            }
            if staging.size() == POOLED_BYTES && pool.lock().len() < MAX_POOLED {
                staging.unmap();
                pool.lock().push(staging);
            }
        };
        // If this fails, `done` has been told or dropped, and either is an error for the reader.
        _ = self.device.guarded(|| handle.map_async(wgpu::MapMode::Read, .., on_mapped));
        Some(submission)
    }

    /// At least `size` bytes that the host can map.
    fn staging_buffer(&self, size: u64) -> Result<DeviceBuffer> {
        self.device.alive()?;
        let pooled = if size <= POOLED_BYTES { self.staging_pool.lock().pop() } else { None };
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let create = || self.device.create_buffer(size.max(POOLED_BYTES), usage).ok();
        if let Some(staging) = pooled.or_else(create) {
            return Ok(staging);
        }
        // An open pass drops its own bind groups, when it sees that buffers were freed.
        self.reclaim(self.state.try_lock().as_deref_mut())?;
        let (requested, in_use) = (size - TOTAL_BYTES, self.pool.stats().live_bytes);
        create().ok_or(Error::OutOfMemory { requested, in_use, budget: None })
    }

    /// Waits for the first `count` elements of `buffer`. A browser cannot.
    pub fn read<T: Pod + Send>(&self, buffer: &wgpu::Buffer, count: usize) -> Result<Vec<T>> {
        let (sender, receiver) = channel();
        let send =
            move |bytes: Result<&[u8]>| _ = sender.send(bytes.map(bytemuck::pod_collect_to_vec));
        self.read_back(buffer, 0..count * size_of::<T>(), Box::new(send));
        self.wait_idle()?;
        receiver.recv().map_err(|error| Error::DeviceLost { reason: error.to_string() })?
    }
}

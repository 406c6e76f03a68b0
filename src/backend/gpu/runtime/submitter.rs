//! Encoding and submitting on a thread of its own. That is a third of the host's work for a small
//! model, and the program can record its next step meanwhile.
//!
//! One batch can wait. Whoever needs the queue next submits it, if the thread has not yet, so the
//! order of work never depends on timing, and a read never waits for the thread to wake.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use wgpu::{CommandEncoder, QuerySet};

use super::batch::Batch;
use super::completion::{Completion, TOTAL_BYTES};
use super::device::{Device, SubmissionIndex};
use super::work_budget::WorkBudget;
use crate::Result;
use crate::platform::threads;

/// The device may have this many batches to finish before the next one waits.
const MAX_IN_FLIGHT: usize = 3;

pub struct Submitter {
    state: Arc<Mutex<QueueState>>,
    waiting: Waiting,
    /// Without one, batches are submitted as they are posted.
    thread: Option<JoinHandle<()>>,
}

/// It has a lock of its own, so that a batch can be posted while the one before it is being submitted. Only a
/// thread that holds the [`QueueState`] takes a batch out.
type Waiting = Arc<Mutex<Option<Batch>>>;

/// Locked while a batch is submitted.
struct QueueState {
    device: Arc<Device>,
    params: wgpu::Buffer,
    budget: WorkBudget,
    completion: Completion,
    /// Of the latest batch.
    serial_number: u32,
    /// What the completion's total will be, once all that was submitted has run.
    expected_total: u32,
    /// Whether a batch has come since the latest upload and the latest read. Then the total vouches for all
    /// uploads, and no staging buffer holds it yet.
    is_total_fresh: bool,
    waiting: Waiting,
    in_flight: VecDeque<SubmissionIndex>,
    is_open: bool,
}

impl Submitter {
    pub fn new(
        device: &Arc<Device>,
        params: &wgpu::Buffer,
        budget: WorkBudget,
        completion: Completion,
    ) -> Self {
        let waiting = Waiting::default();
        let state = Arc::new(Mutex::new(QueueState {
            device: device.clone(),
            params: params.clone(),
            budget,
            completion,
            serial_number: 0,
            expected_total: 0,
            is_total_fresh: false,
            waiting: waiting.clone(),
            in_flight: VecDeque::new(),
            is_open: true,
        }));
        let shared = state.clone();
        let serve = move || {
            while shared.lock().flush().is_open {
                std::thread::park();
            }
        };
        Self { state, waiting, thread: threads::spawn("tapegrad-submit", serve) }
    }

    /// For the pass that holds the device.
    pub fn post(&self, batch: Batch) {
        if self.waiting.lock().is_some() {
            self.flush();
        }
        *self.waiting.lock() = Some(batch);
        match &self.thread {
            Some(thread) => thread.thread().unpark(),
            None => self.flush(),
        }
    }

    /// Returns once all that was posted is in the queue.
    pub fn flush(&self) {
        self.state.lock().flush();
    }

    /// [`Self::flush`], before a write to the queue. No batch may be posted until that is made.
    pub fn prepare_upload(&self) {
        self.state.lock().flush().is_total_fresh = false;
    }

    /// Submits `batch` now. Its dispatches write their start and end to `timestamps`, if there are any.
    /// `then` follows them.
    pub fn submit_now(
        &self,
        batch: Batch,
        timestamps: Option<&QuerySet>,
        then: impl Fn(&mut CommandEncoder),
    ) -> Result<()> {
        self.state.lock().flush().submit(batch, timestamps, |encoder, _| then(encoder))
    }

    /// Copies `source` to the start of `staging` after all work so far, and the completion's total
    /// to its end, where no values ever lie. Returns what that total must be.
    pub fn stage(&self, source: Option<wgpu::BufferSlice>, staging: &wgpu::Buffer) -> Result<u32> {
        let mut state = self.state.lock();
        let copy = |encoder: &mut CommandEncoder, total: &wgpu::Buffer| {
            if let Some(source) = source {
                let size = source.size();
                encoder.copy_buffer_to_buffer(source.buffer(), source.offset(), staging, 0, size);
            }
            let end = staging.size() - TOTAL_BYTES;
            encoder.copy_buffer_to_buffer(total, 0, staging, end, TOTAL_BYTES);
        };
        let waiting = self.waiting.lock().take();
        match waiting {
            None if state.is_total_fresh => {
                let QueueState { device, completion, .. } = &*state;
                let submitted = device.submit(|encoder| copy(encoder, &completion.total));
                submitted.map_err(|error| device.lose(error))?;
            }
            // Even an empty batch changes the total.
            batch => state.submit(batch.unwrap_or_default(), None, copy)?,
        }
        state.is_total_fresh = false;
        Ok(state.expected_total)
    }

    /// Copies between our buffers and an application's, after all work so far. If wgpu refuses the
    /// application's, that is the caller's error alone.
    #[cfg(feature = "wgpu-31")]
    pub fn copy(&self, from: wgpu::BufferSlice, to: wgpu::BufferSlice) -> Result<()> {
        let mut state = self.state.lock();
        let serial_number = state.flush().next_serial_number();
        let QueueState { device, params, completion: Completion { total, marker }, .. } = &*state;
        device.submit(|encoder| {
            let (source, target) = (from.buffer(), to.buffer());
            encoder.copy_buffer_to_buffer(source, from.offset(), target, to.offset(), from.size());
            // Metal runs copies apart from the marker, so the number must reach it by a copy too.
            device.queue.write_buffer(total, TOTAL_BYTES, &serial_number.to_ne_bytes());
            encoder.copy_buffer_to_buffer(total, TOTAL_BYTES, params, 0, TOTAL_BYTES);
            marker.encode(&mut encoder.begin_compute_pass(&Default::default()));
        })?;
        state.expected_total = state.expected_total.wrapping_add(serial_number);
        Ok(())
    }
}

impl Drop for Submitter {
    /// The waiting batch is dropped, since no tensor is left that needs it.
    fn drop(&mut self) {
        let mut state = self.state.lock();
        (*self.waiting.lock(), state.is_open) = (None, false);
        drop(state);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl QueueState {
    fn flush(&mut self) -> &mut Self {
        let waiting = self.waiting.lock().take();
        if let Some(batch) = waiting {
            _ = self.submit(batch, None, |_, _| ());
        }
        self
    }

    /// Never 0, which would add nothing to the total.
    fn next_serial_number(&mut self) -> u32 {
        self.serial_number = self.serial_number.checked_add(1).unwrap_or(1);
        self.serial_number
    }

    /// Submits `batch` in as many parts as the budget asks for. `then` gets the last part's encoder and
    /// the total. The batch's values already count as computed, so a failure is the loss of the device.
    fn submit(
        &mut self,
        Batch { dispatches, mut params }: Batch,
        timestamps: Option<&QuerySet>,
        then: impl Fn(&mut CommandEncoder, &wgpu::Buffer),
    ) -> Result<()> {
        let serial_number = self.next_serial_number();
        let has_work = !params.is_empty();
        params.resize(params.len().max(1), 0);
        params[0] = serial_number;
        let Self { device, completion, expected_total, .. } = self;
        let (mut encoded, mut index) = (0, 0);
        for part in self.budget.submissions(&dispatches) {
            let submitted = device.submit(|encoder| {
                if encoded == 0 {
                    device.queue.write_buffer(&self.params, 0, bytemuck::cast_slice(&params));
                }
                // Only a pass has timestamps. Metal can kill each pass by itself, so each has a marker.
                let per_pass = if timestamps.is_some() { 1 } else { part.len().max(1) };
                for pass_dispatches in part.chunks(per_pass).chain(part.is_empty().then_some(part))
                {
                    let timestamp_writes =
                        timestamps.map(|query_set| wgpu::ComputePassTimestampWrites {
                            query_set,
                            beginning_of_pass_write_index: Some(2 * encoded as u32),
                            end_of_pass_write_index: Some(2 * encoded as u32 + 1),
                        });
                    let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                    let mut pass = encoder.begin_compute_pass(&descriptor);
                    pass_dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass));
                    completion.marker.encode(&mut pass);
                    *expected_total = expected_total.wrapping_add(serial_number);
                    encoded += pass_dispatches.len();
                }
                if encoded == dispatches.len() {
                    then(encoder, &completion.total);
                }
            });
            index = submitted.map_err(|error| device.lose(error))?;
        }
        self.is_total_fresh = true;
        if has_work {
            self.in_flight.push_back(index);
        }
        if self.in_flight.len() > MAX_IN_FLIGHT {
            device.wait(self.in_flight.pop_front()).map_err(|error| device.lose(error))?;
        }
        Ok(())
    }
}

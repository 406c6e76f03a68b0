//! Encoding and submitting on a thread of its own. That is a third of the host's work for a small
//! model, and the program can record its next step meanwhile.
//!
//! One batch can wait. Whoever needs the queue next submits it, if the thread has not yet, so the
//! order of work never depends on timing, and a read never waits for the thread to wake. An upload joins
//! the next batch, and so waits for none.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use wgpu::{CommandEncoder, QuerySet};

use super::batch::{Batch, Upload};
use super::completion::Completion;
use super::device::{Device, SubmissionIndex};
use super::work_budget::WorkBudget;
use crate::Result;
use crate::platform::threads;

/// The device may have this many batches to finish before the next one waits.
const MAX_IN_FLIGHT: usize = 3;

pub struct Submitter {
    state: Arc<Mutex<QueueState>>,
    waiting: Arc<Mutex<Waiting>>,
    /// Without one, batches are submitted as they are posted.
    thread: Option<JoinHandle<()>>,
}

/// It has a lock of its own, so that a batch can be posted while the one before it is being submitted. Only a
/// thread that holds the [`QueueState`] takes a batch out.
#[derive(Default)]
struct Waiting {
    batch: Option<Batch>,
    /// Those since the latest batch.
    uploads: Vec<Upload>,
}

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
    waiting: Arc<Mutex<Waiting>>,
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
        let waiting = Arc::<Mutex<Waiting>>::default();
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
        self.hold(batch);
        match &self.thread {
            Some(thread) => thread.thread().unpark(),
            None => self.flush(),
        }
    }

    /// [`Self::post`], for a batch that [`Self::stage`] is about to take.
    pub fn hold(&self, batch: Batch) {
        if self.waiting.lock().batch.is_some() {
            self.state.lock().flush();
        }
        let mut waiting = self.waiting.lock();
        waiting.batch = Some(Batch { uploads: take(&mut waiting.uploads), ..batch });
    }

    /// Returns once all that was posted is in the queue.
    pub fn flush(&self) {
        self.state.lock().flush_with_uploads();
    }

    /// For the pass that holds the device. The write follows all that was posted.
    pub fn upload(&self, write: Upload) {
        if self.thread.is_some() {
            return self.waiting.lock().uploads.push(write);
        }
        // No batch is waiting, and a browser may destroy the buffer before the next one comes.
        let mut state = self.state.lock();
        state.is_total_fresh = false;
        _ = state.device.guarded(|| write.enqueue()).map_err(|error| state.device.lose(error));
    }

    /// Submits `batch` now. Its dispatches write their start and end to `timestamps`, if there are any.
    /// `then` follows them.
    pub fn submit_now(
        &self,
        batch: Batch,
        timestamps: Option<&QuerySet>,
        then: impl Fn(&mut CommandEncoder),
    ) -> Result<()> {
        self.state
            .lock()
            .flush_with_uploads()
            .submit(batch, timestamps, |encoder, _| then(encoder))
            .map(drop)
    }

    /// Encodes `copy` after all work so far, and gives it the completion's total. Returns what that must be, and
    /// the submission.
    pub fn stage(
        &self,
        copy: impl Fn(&mut CommandEncoder, &wgpu::Buffer),
    ) -> Result<(u32, SubmissionIndex)> {
        let mut state = self.state.lock();
        let index = match state.all_but_the_last() {
            None if state.is_total_fresh => {
                let QueueState { device, completion, .. } = &*state;
                let submitted = device.submit(|encoder| copy(encoder, &completion.total));
                submitted.map_err(|error| device.lose(error))?
            }
            // Even an empty batch changes the total.
            batch => state.submit(batch.unwrap_or_default(), None, copy)?,
        };
        state.is_total_fresh = false;
        Ok((state.expected_total, index))
    }

    /// Copies between our buffers and an application's, after all work so far. If wgpu refuses the
    /// application's, that is the caller's error alone.
    #[cfg(feature = "wgpu-31")]
    pub fn copy(&self, from: wgpu::BufferSlice, to: wgpu::BufferSlice) -> Result<()> {
        use super::completion::TOTAL_BYTES;

        let mut state = self.state.lock();
        let serial_number = state.flush_with_uploads().next_serial_number();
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
        (*self.waiting.lock(), state.is_open) = (Waiting::default(), false);
        drop(state);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl QueueState {
    fn flush(&mut self) -> &mut Self {
        let batch = self.waiting.lock().batch.take();
        self.submit_any(batch)
    }

    fn flush_with_uploads(&mut self) -> &mut Self {
        let last = self.all_but_the_last();
        self.submit_any(last)
    }

    /// Takes what is waiting as batches, of which it returns the last.
    fn all_but_the_last(&mut self) -> Option<Batch> {
        let Waiting { batch, uploads } = take(&mut *self.waiting.lock());
        if uploads.is_empty() {
            return batch;
        }
        self.submit_any(batch);
        Some(Batch { uploads, ..Batch::of_uploads() })
    }

    fn submit_any(&mut self, batch: Option<Batch>) -> &mut Self {
        if let Some(batch) = batch {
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
        Batch { dispatches, mut params, mut uploads }: Batch,
        timestamps: Option<&QuerySet>,
        then: impl Fn(&mut CommandEncoder, &wgpu::Buffer),
    ) -> Result<SubmissionIndex> {
        let serial_number = self.next_serial_number();
        let has_work = !params.is_empty();
        params.resize(params.len().max(1), 0);
        params[0] = serial_number;
        let Self { device, completion, expected_total, .. } = self;
        let (mut encoded, mut index) = (0, 0);
        for part in self.budget.submissions(&dispatches) {
            let submitted = device.submit(|encoder| {
                if encoded == 0 {
                    uploads.drain(..).for_each(Upload::enqueue);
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
        Ok(index)
    }
}

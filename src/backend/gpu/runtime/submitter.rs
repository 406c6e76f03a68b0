//! Encoding and submitting on a thread of its own. That is a third of the host's work for a small
//! model, and the program can record its next step meanwhile.
//!
//! One batch can wait. Whoever needs the queue next submits it, if the thread has not yet, so the
//! order of work never depends on timing, and a read never waits for the thread to wake.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::device::{Device, SubmissionIndex};
use super::pipeline::Pipeline;
use crate::Result;

/// The device may have this many submissions to finish before the next one waits.
const MAX_IN_FLIGHT: usize = 3;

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

/// One submission. Its pipelines have been built.
#[derive(Default)]
pub struct Batch {
    pub dispatches: Vec<Dispatch>,
    pub params: Vec<u32>,
}

pub struct Submitter {
    state: Arc<Mutex<QueueState>>,
    /// Without one, batches are submitted as they are posted.
    thread: Option<JoinHandle<()>>,
}

/// Locked while a batch is submitted.
struct QueueState {
    device: Arc<Device>,
    params: wgpu::Buffer,
    waiting: Option<Batch>,
    in_flight: VecDeque<SubmissionIndex>,
    is_open: bool,
}

impl Submitter {
    pub fn new(device: &Arc<Device>, params: &wgpu::Buffer) -> Self {
        let state = Arc::new(Mutex::new(QueueState {
            device: device.clone(),
            params: params.clone(),
            waiting: None,
            in_flight: VecDeque::new(),
            is_open: true,
        }));
        let shared = state.clone();
        let serve = move || {
            while shared.lock().flush().is_open {
                std::thread::park();
            }
        };
        let thread = std::thread::Builder::new().name("tapegrad-submit".into()).spawn(serve).ok();
        Self { state, thread }
    }

    pub fn post(&self, batch: Batch) {
        self.state.lock().flush().waiting = Some(batch);
        match &self.thread {
            Some(thread) => thread.thread().unpark(),
            None => self.flush(),
        }
    }

    /// Returns once all that was posted is in the queue.
    pub fn flush(&self) {
        self.state.lock().flush();
    }
}

impl Drop for Submitter {
    /// The waiting batch is dropped, since no tensor is left that needs it.
    fn drop(&mut self) {
        let mut state = self.state.lock();
        (state.waiting, state.is_open) = (None, false);
        drop(state);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl QueueState {
    /// The batch's values already count as computed, so a failure here is the loss of the device.
    fn flush(&mut self) -> &mut Self {
        if let Some(batch) = self.waiting.take()
            && let Err(error) = self.submit(&batch)
        {
            self.device.lose(error);
        }
        self
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.in_flight.push_back(self.device.submit(|encoder| {
            self.device.queue.write_buffer(&self.params, 0, bytemuck::cast_slice(&batch.params));
            let mut pass = encoder.begin_compute_pass(&Default::default());
            batch.dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass));
        })?);
        if self.in_flight.len() > MAX_IN_FLIGHT {
            self.device.wait(self.in_flight.pop_front())?;
        }
        Ok(())
    }
}

//! Encoding and submitting on a thread of its own. That is a third of the host's work for a small
//! model, and the program can record its next step meanwhile.
//!
//! One batch can wait. Whoever needs the queue next delivers it, if the thread has not yet, so the
//! order of work never depends on timing, and a read never waits for the thread to wake.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::pass::Dispatch;
use super::scoped_errors;

/// The device may have this many submissions to finish before the next one waits.
const MAX_IN_FLIGHT: usize = 3;

/// One submission. Its pipelines have been built.
#[derive(Default)]
pub(super) struct Batch {
    pub dispatches: Vec<Dispatch>,
    pub params: Vec<u32>,
}

pub(super) struct Courier {
    desk: Arc<Mutex<Desk>>,
    /// Without one, batches are delivered as they are posted.
    thread: Option<JoinHandle<()>>,
}

/// Locked for the whole of a delivery.
struct Desk {
    device: wgpu::Device,
    queue: wgpu::Queue,
    params: wgpu::Buffer,
    lost: Arc<OnceLock<String>>,
    waiting: Option<Batch>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    is_open: bool,
}

impl Courier {
    pub fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        params: &wgpu::Buffer,
        lost: &Arc<OnceLock<String>>,
    ) -> Self {
        let desk = Arc::new(Mutex::new(Desk {
            device: device.clone(),
            queue: queue.clone(),
            params: params.clone(),
            lost: lost.clone(),
            waiting: None,
            in_flight: VecDeque::new(),
            is_open: true,
        }));
        let shared = desk.clone();
        let serve = move || {
            while shared.lock().deliver().is_open {
                std::thread::park();
            }
        };
        Self {
            desk,
            thread: std::thread::Builder::new().name("tapegrad-submit".into()).spawn(serve).ok(),
        }
    }

    pub fn post(&self, batch: Batch) {
        self.desk.lock().deliver().waiting = Some(batch);
        let is_watched = POSTED.try_with(|posted| posted.watch(&self.desk)).is_ok();
        match &self.thread {
            Some(thread) if is_watched => thread.thread().unpark(),
            _ => self.deliver(),
        }
    }

    /// Returns once all that was posted is in the queue.
    pub fn deliver(&self) {
        self.desk.lock().deliver();
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.desk.lock().deliver().is_open = false;
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Desk {
    /// The batch's values already count as computed, so a failure here is the loss of the device.
    fn deliver(&mut self) -> &mut Self {
        if let Some(batch) = self.waiting.take().filter(|_| self.lost.get().is_none()) {
            let outcome = scoped_errors(&self.device.clone(), || self.submit(&batch));
            if let Err(reason) = outcome.map_err(|error| error.to_string()).flatten() {
                _ = self.lost.set(reason);
            }
        }
        self
    }

    fn submit(&mut self, batch: &Batch) -> Result<(), String> {
        self.queue.write_buffer(&self.params, 0, bytemuck::cast_slice(&batch.params));
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        batch.dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass));
        drop(pass);
        self.in_flight.push_back(
            self.queue.submit([encoder.finish()]).ok_or("the queue refused a submission")?,
        );
        if self.in_flight.len() > MAX_IN_FLIGHT {
            let oldest = wgpu::PollType::Wait {
                submission_index: self.in_flight.pop_front(),
                timeout: None,
            };
            self.device.poll(oldest).map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

/// The desks that a thread has posted to. It ends only once they are clear, because a driver can
/// crash if the process exits while another thread is inside it.
#[derive(Default)]
struct Posted(RefCell<Vec<Weak<Mutex<Desk>>>>);

thread_local! {
    static POSTED: Posted = Posted::default();
}

impl Posted {
    fn watch(&self, desk: &Arc<Mutex<Desk>>) {
        let mut desks = self.0.borrow_mut();
        if !desks.iter().any(|known| known.as_ptr() == Arc::as_ptr(desk)) {
            desks.push(Arc::downgrade(desk));
        }
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        for desk in self.0.get_mut().iter().filter_map(Weak::upgrade) {
            // wgpu needs thread-local state that may be gone by now, so the courier must deliver.
            while desk.lock().waiting.is_some() {
                std::thread::yield_now();
            }
        }
    }
}

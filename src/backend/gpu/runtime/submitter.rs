//! Encoding and submitting on a thread of its own. That is a third of the host's work for a small
//! model, and the program can record its next step meanwhile.
//!
//! One batch can wait. Whoever needs the queue next delivers it, if the thread has not yet, so the
//! order of work never depends on timing, and a read never waits for the thread to wake.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::device::{Link, Ticket};
use super::pass::Dispatch;
use crate::Result;

/// The device may have this many submissions to finish before the next one waits.
const MAX_IN_FLIGHT: usize = 3;

/// One submission. Its pipelines have been built.
#[derive(Default)]
pub struct Batch {
    pub dispatches: Vec<Dispatch>,
    pub params: Vec<u32>,
}

pub struct Courier {
    desk: Arc<Mutex<Desk>>,
    /// Without one, batches are delivered as they are posted.
    thread: Option<JoinHandle<()>>,
}

/// Locked for the whole of a delivery.
struct Desk {
    link: Arc<Link>,
    params: wgpu::Buffer,
    waiting: Option<Batch>,
    in_flight: VecDeque<Ticket>,
    is_open: bool,
}

impl Courier {
    pub fn new(link: &Arc<Link>, params: &wgpu::Buffer) -> Self {
        let desk = Arc::new(Mutex::new(Desk {
            link: link.clone(),
            params: params.clone(),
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
        match &self.thread {
            Some(thread) => thread.thread().unpark(),
            None => self.deliver(),
        }
    }

    /// Returns once all that was posted is in the queue.
    pub fn deliver(&self) {
        self.desk.lock().deliver();
    }
}

impl Drop for Courier {
    /// No tensor is left to show what the waiting batch would compute.
    fn drop(&mut self) {
        let mut desk = self.desk.lock();
        (desk.waiting, desk.is_open) = (None, false);
        drop(desk);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Desk {
    /// The batch's values already count as computed, so a failure here is the loss of the device.
    fn deliver(&mut self) -> &mut Self {
        if let Some(batch) = self.waiting.take()
            && let Err(error) = self.submit(&batch)
        {
            self.link.lose(error);
        }
        self
    }

    fn submit(&mut self, batch: &Batch) -> Result<()> {
        self.in_flight.push_back(self.link.submit(|encoder| {
            self.link.queue.write_buffer(&self.params, 0, bytemuck::cast_slice(&batch.params));
            let mut pass = encoder.begin_compute_pass(&Default::default());
            batch.dispatches.iter().for_each(|dispatch| dispatch.encode(&mut pass));
        })?);
        if self.in_flight.len() > MAX_IN_FLIGHT {
            self.link.wait(self.in_flight.pop_front())?;
        }
        Ok(())
    }
}

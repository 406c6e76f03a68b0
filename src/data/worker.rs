//! The thread that loads batches ahead.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use super::Load;
use super::order::{Order, Plan};
use crate::PanicKind;
use crate::platform::threads;
use crate::tensor::flush_thread;

/// A panic's payload, and its kind, which only the thread that panicked can look up.
type Panic = (Option<PanicKind>, Box<dyn Any + Send>);

pub(super) struct Worker<T> {
    running: Option<(Receiver<T>, JoinHandle<Option<Panic>>)>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(plan: Plan, load: Load<T>, first: u64, ahead: usize) -> Self {
        // One more waits in `send`.
        let (sender, receiver) = sync_channel(ahead - 1);
        let work = move || {
            let mut order = Order::new(plan);
            for offset in 0.. {
                let batch = load(&order.batch(first.wrapping_add(offset)));
                // Otherwise timing would decide which thread runs its ops, and so how they fuse.
                flush_thread();
                if sender.send(batch).is_err() {
                    return;
                }
            }
        };
        let work = || catch_unwind(AssertUnwindSafe(work)).err().map(|p| (PanicKind::of(&*p), p));
        let thread = threads::spawn("tapegrad batcher", work);
        let thread = thread.expect("Batcher: cannot start a thread; prefetch(0) needs none");
        Self { running: Some((receiver, thread)) }
    }

    pub fn receive(&mut self) -> T {
        let batch = self.running.as_ref().and_then(|(receiver, _)| receiver.recv().ok());
        batch.unwrap_or_else(|| {
            let (kind, payload) = self.stop().expect("only a panic ends it");
            if let Some(kind) = kind {
                kind.attach(&*payload);
            }
            resume_unwind(payload)
        })
    }
}

impl<T> Worker<T> {
    fn stop(&mut self) -> Option<Panic> {
        let (receiver, thread) = self.running.take()?;
        drop(receiver);
        thread.join().ok()?
    }
}

/// Waits for the batch being loaded, so that no thread is using a device as the process exits.
impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        _ = self.stop();
    }
}

//! Reading a loss without waiting for the step that follows it.
//!
//! A loop that reads its loss after each step would leave the device idle while it records the next. So a plan
//! notes which of its small results were read. Its next run starts to download those as soon as they are computed,
//! and their read waits only for that. A new plan, as for a new length, expects the same of its scalars.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Array, interrupt};
use crate::Result;
use crate::backend::{Buffer, Pass, Prefetch};
use crate::ir::Element;

/// Whether a result was read since this was last asked.
#[derive(Clone, Default)]
pub(super) struct WasRead(Arc<AtomicBool>);

impl WasRead {
    pub fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }

    fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A plan's note on one of its results.
pub(super) struct Interest {
    own: WasRead,
    /// Shared by the plans of a thread.
    any: WasRead,
}

/// What one run leaves with that result.
pub(super) struct Watch {
    notes: [WasRead; 2],
    prefetch: Mutex<Option<Prefetch>>,
}

impl Interest {
    /// A few metrics, and no more.
    pub const MAX_BYTES: usize = 256;

    pub fn new(expects_read: bool, any: &WasRead) -> Self {
        Self { own: WasRead(Arc::new(expects_read.into())), any: any.clone() }
    }

    /// Right after the kernel that writes the result.
    pub fn watch(&self, pass: &mut dyn Pass, buffer: &Buffer, bytes: usize) -> Box<Watch> {
        let prefetch = self.own.take().then(|| pass.prefetch(buffer, bytes)).flatten();
        Box::new(Watch { notes: [self.own.clone(), self.any.clone()], prefetch: prefetch.into() })
    }
}

impl Array {
    /// The values of a contiguous array, if their download began early. It blocks.
    pub(super) fn prefetched<T: Element>(&self) -> Option<Result<Vec<T>>> {
        let watch = self.storage.watch.get().filter(|_| self.is_stored())?;
        watch.notes.iter().for_each(WasRead::set);
        let prefetch = watch.prefetch.lock().take()?;
        if let Err(interrupted) = interrupt::wait(self.device(), Some(&prefetch)) {
            return Some(Err(interrupted));
        }
        let [start, len] = [self.layout.offset, self.count()].map(|n| n * self.dtype().size());
        let bytes = self.device().backend().finish_prefetch(prefetch)?;
        bytes.map(|bytes| T::collect_from(&bytes[start..start + len])).transpose()
    }
}

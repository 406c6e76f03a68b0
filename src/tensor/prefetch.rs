//! Reading a loss without waiting for the step that follows it.
//!
//! A loop that reads its loss after each step would leave the device idle while it records the next. So a plan
//! notes which of its small results were read. Its next run starts to download those as soon as they are computed,
//! and their read waits only for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Array;
use crate::Result;
use crate::backend::{Buffer, Pass, Prefetch};
use crate::ir::Element;

/// A plan's note on one of its results.
#[derive(Default)]
pub(super) struct Interest {
    was_read: Arc<AtomicBool>,
}

/// What one run leaves with that result.
pub(super) struct Watch {
    was_read: Arc<AtomicBool>,
    prefetch: Mutex<Option<Prefetch>>,
}

impl Interest {
    /// A few metrics, and no more.
    pub const MAX_BYTES: usize = 256;

    /// Right after the kernel that writes the result.
    pub fn watch(&self, pass: &mut dyn Pass, buffer: &Buffer, bytes: usize) -> Box<Watch> {
        let was_read = self.was_read.swap(false, Ordering::Relaxed);
        let prefetch = was_read.then(|| pass.prefetch(buffer, bytes)).flatten();
        Box::new(Watch { was_read: self.was_read.clone(), prefetch: prefetch.into() })
    }
}

impl Array {
    /// The values of a contiguous array, if their download began early. It blocks.
    pub(super) fn prefetched<T: Element>(&self) -> Option<Result<Vec<T>>> {
        let watch = self.storage.watch.get().filter(|_| self.is_stored())?;
        watch.was_read.store(true, Ordering::Relaxed);
        let prefetch = watch.prefetch.lock().take()?;
        let [start, len] = [self.layout.offset, self.count()].map(|n| n * self.dtype().size());
        let bytes = self.device().backend().finish_prefetch(prefetch)?;
        bytes.map(|bytes| T::collect_from(&bytes[start..start + len])).transpose()
    }
}

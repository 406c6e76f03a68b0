//! Bringing values to the host.

use std::sync::LazyLock;

use futures_channel::oneshot;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::array::Contents;
use super::{Array, Device, pending};
use crate::backend::Source;
use crate::ir::{Element, Layout};
use crate::{Error, Result};

/// How a read waits for the device.
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Block,
    /// Leaves the waiting to another thread.
    Yield,
}

/// Outside a browser, wgpu makes progress only while some thread polls it. These never end, since
/// NVIDIA's driver deadlocks if a thread that has used it ends while a device closes.
static POLLERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(4).thread_name(|_| "tapegrad-poll".into());
    // A panic abandons its read, where the default would abort the process.
    pool.panic_handler(drop).build().ok()
});

impl Array {
    /// The row-major values, or a fault that they depend on, or a step that was skipped before them.
    pub async fn read<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        let values = self.read_ignoring_skips(waiting).await?;
        self.checks.report_skipped_step().map(|()| values)
    }

    /// Like [`Self::read`], but leaves a skipped step for a later read to report.
    pub async fn read_ignoring_skips<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        let values = self.fetch(waiting).await?;
        self.checks.resolve(waiting).await.map(|()| values)
    }

    /// The same values on `device`, by way of the host. A fault moves with them.
    pub fn to_device(&self, device: &Device) -> Self {
        if device == self.device() {
            return self.clone();
        }
        let (dtype, shape) = (self.dtype(), self.shape());
        let moved = match pollster::block_on(self.read_ignoring_skips::<u8>(Waiting::Block)) {
            Ok(bytes) => Self::from_bytes(&bytes, dtype, shape, device),
            Err(error) => Self::new(Contents::Faulted(error), dtype, Layout::dense(shape), device),
        };
        moved.with_checks(self.checks.clone())
    }

    /// The values, whatever the checks about them.
    pub(super) async fn fetch<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        if self.count() == 0 {
            return Ok(Vec::new());
        }
        let (dense, (sender, receiver)) = (self.contiguous(), oneshot::channel());
        pending::flush(self.device(), Some(&dense));
        dense.download(move |values| _ = sender.send(values));
        self.device().idle(waiting).await?;
        receiver.await.unwrap_or_else(|_| Err(abandoned()))
    }

    /// Passes a flushed, contiguous array's values to `done`, once the device has got that far.
    pub(super) fn download<T: Element>(&self, done: impl FnOnce(Result<Vec<T>>) + Send + 'static) {
        let buffer = match self.source() {
            Ok(Source::Buffer(buffer)) => buffer,
            Ok(_) => unreachable!("a contiguous array is in memory"),
            Err(error) => return done(Err(error)),
        };
        let [start, len] = [self.layout.offset, self.count()].map(|n| n * self.dtype().size());
        let in_use = self.device().stats().live_bytes;
        let refused = Error::OutOfMemory { requested: len as u64, in_use, budget: None };
        let deliver = Box::new(|bytes: Result<&[u8]>| {
            done(bytes.and_then(|bytes| T::collect_from(bytes).ok_or(refused)))
        });
        self.device().backend().download(&buffer, start..start + len, deliver);
    }
}

impl Device {
    /// Waits for the work that has been submitted.
    async fn idle(&self, waiting: Waiting) -> Result<()> {
        let yields = matches!(waiting, Waiting::Yield) && self.backend().limits().is_asynchronous;
        let Some(pollers) = yields.then(|| POLLERS.as_ref()).flatten() else {
            return self.backend().wait();
        };
        let (device, (sender, receiver)) = (self.clone(), oneshot::channel());
        pollers.spawn(move || {
            let outcome = device.backend().wait();
            // First, so that the device closes when its owner drops it, and not later on this thread.
            drop(device);
            _ = sender.send(outcome);
        });
        receiver.await.unwrap_or_else(|_| Err(abandoned()))
    }

    /// Starts this thread's work at once, since the future may move to another.
    pub(super) fn finish(&self, waiting: Waiting) -> impl Future<Output = Result<()>> + use<> {
        pending::flush(self, None);
        let (device, faults) = (self.clone(), pending::take_faults(self));
        async move {
            device.idle(waiting).await?;
            faults.first.map_or(Ok(()), Err)?;
            for check in faults.open_checks {
                check.resolve(waiting).await?;
            }
            Ok(())
        }
    }
}

fn abandoned() -> Error {
    Error::DeviceLost { reason: "it abandoned a read".into() }
}

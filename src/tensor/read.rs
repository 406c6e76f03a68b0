//! Bringing values to the host.

use futures_channel::oneshot;

use super::{Array, Device, interrupt, pending};
use crate::backend::Source;
use crate::error::block_on;
use crate::ir::Element;
use crate::platform::threads;
use crate::{Error, Result};

/// How a read waits for the device.
#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Block,
    /// Leaves the waiting to another thread.
    Yield,
}

const NO_TWIN: &str = "read them with to_vec_async, or do this on the CPU";

impl Array {
    /// The row-major values, or a fault that they depend on, or a step that was skipped before them.
    pub async fn read<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        let values = self.read_ignoring_skips(waiting).await?;
        self.checks.report_skipped_step().map(|()| values)
    }

    /// [`Self::read`], of values that `T` can hold. The host widens them, since a GPU has no f64.
    pub async fn read_widened<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        if self.dtype() == T::DTYPE {
            return self.read(waiting).await;
        }
        let bytes = self.read::<u8>(waiting).await?;
        let on_host = Self::from_bytes(&bytes, self.dtype(), self.shape(), &Device::cpu());
        on_host.cast(T::DTYPE).read(Waiting::Block).await
    }

    /// Like [`Self::read`], but leaves a skipped step for a later read to report.
    pub async fn read_ignoring_skips<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        let values = self.fetch(waiting).await?;
        self.checks.resolve(waiting).await.map(|()| values)
    }

    /// [`Self::read_ignoring_skips`], for an `op` that has no `_async` twin.
    pub fn read_blocking<T: Element>(&self, op: &'static str) -> Result<Vec<T>> {
        block_on(op, NO_TWIN, self.read_ignoring_skips(Waiting::Block))
    }

    /// The same values on `device`, by way of the host. A fault moves with them.
    pub fn to_device(&self, device: &Device) -> Self {
        if device == self.device() {
            return self.clone();
        }
        self.map_parts(|part| {
            let (dtype, shape) = (part.dtype(), part.shape());
            let moved = match part.read_blocking::<u8>("moving values to the host") {
                Ok(bytes) => Self::from_bytes(&bytes, dtype, shape, device),
                Err(fault) => Self::faulted(fault, dtype, shape, device),
            };
            moved.with_checks(self.checks.clone())
        })
    }

    /// The values, whatever the checks about them.
    pub(super) async fn fetch<T: Element>(&self, waiting: Waiting) -> Result<Vec<T>> {
        if self.count() == 0 {
            return Ok(Vec::new());
        }
        let dense = if self.is_complex() { self.interleaved() } else { self.contiguous() };
        let (sender, receiver) = oneshot::channel();
        interrupt::run_leading_parts(self.device())?;
        pending::flush(self.device(), Some(&dense));
        if matches!(waiting, Waiting::Block)
            && let Some(values) = dense.prefetched()
        {
            return values;
        }
        dense.download(move |values| _ = sender.send(values));
        self.device().idle(waiting).await?;
        receiver.await.unwrap_or_else(|_| Err(abandoned()))
    }

    /// Passes a flushed, contiguous array's values to `done`, once the device has got that far.
    pub(super) fn download<T: Element>(&self, done: impl FnOnce(Result<Vec<T>>) + Send + 'static) {
        assert!(self.layout.is_contiguous(), "a download copies the bytes as they lie");
        let buffer = match self.source() {
            Ok(Source::Buffer(buffer)) => buffer,
            Ok(_) => unreachable!("a contiguous array is in memory"),
            Err(fault) => return done(Err(Error::clone(&fault))),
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
    /// Lets the downloads so far end. Outside a browser, it waits for them.
    async fn idle(&self, waiting: Waiting) -> Result<()> {
        if matches!(waiting, Waiting::Block) || !self.backend().limits().is_asynchronous {
            interrupt::wait(self, None)?;
            return self.backend().wait();
        }
        let (device, (sender, receiver)) = (self.clone(), oneshot::channel());
        threads::poll_elsewhere(move || {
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
        let (sender, confirmed) = oneshot::channel();
        self.backend().confirm(Box::new(|outcome| _ = sender.send(outcome.map(drop))));
        async move {
            device.idle(waiting).await?;
            confirmed.await.unwrap_or_else(|_| Err(abandoned()))?;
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

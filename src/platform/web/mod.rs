//! A browser's page or worker: one thread that must never wait, and no files.

pub mod gpu;

use std::task::{Context, Poll, Waker};

pub use web_time::{Instant, SystemTime};

pub const HAS_THREADS: bool = false;

/// Only a future that is ready at once has a result, since nothing else runs until this returns.
pub fn block_on<T>(future: impl Future<Output = T>) -> Option<T> {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

pub fn print_warning(message: &str) {
    web_sys::console::warn_1(&message.into());
}

/// There are none.
pub mod files {
    use std::io;

    pub fn cache_folder() -> Option<std::path::PathBuf> {
        None
    }

    pub fn explain(cause: io::Error) -> io::Error {
        let advice = "a browser has no files; save and load bytes instead, as \
                      to_safetensors_bytes_async and load_safetensors_bytes do";
        io::Error::new(cause.kind(), advice)
    }

    pub fn retry_while_in_use<T>(_: std::time::Duration, attempt: impl Fn() -> T) -> T {
        attempt()
    }
}

/// A page neither exits nor forks.
pub mod exit {
    pub struct DriverGuard;

    pub fn expect_own_process() -> Result<(), &'static str> {
        Ok(())
    }

    pub fn enter_driver() -> Result<DriverGuard, &'static str> {
        Ok(DriverGuard)
    }

    pub fn register_handler() {}
}

/// All work runs on the calling thread.
pub mod threads {
    pub use self::parallel_for as parallel_for_deep;

    pub fn spawn<T>(_: &str, _: impl FnOnce() -> T) -> Option<std::thread::JoinHandle<T>> {
        None
    }

    pub fn limit_workers(_: usize) {}

    pub fn parallel_for(count: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(work);
    }

    /// The browser polls its devices itself, so `wait` returns at once.
    pub fn poll_elsewhere(wait: impl FnOnce()) {
        wait();
    }
}

//! Linux, macOS and Windows.

pub mod exit;
pub mod files;
mod fork;
pub mod gpu;
pub mod threads;

pub use std::time::{Instant, SystemTime};

/// Whether there are other threads, and so whether this one may wait.
pub const HAS_THREADS: bool = true;

/// The future's result, unless that takes a wait which the platform forbids.
pub fn block_on<T>(future: impl Future<Output = T>) -> Option<T> {
    Some(pollster::block_on(future))
}

pub fn print_warning(message: &str) {
    eprintln!("{message}");
}

//! What the systems' files need beyond `std::fs`.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;

const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Where programs keep what they can compute again.
pub fn cache_folder() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir())
}

/// The cause of a failed use of a file, as a user should see it.
pub fn explain(cause: io::Error) -> io::Error {
    cause
}

/// Repeats `attempt` while Windows refuses it in a way that another program's open handle can cause.
pub fn retry_while_in_use<T>(
    timeout: Duration,
    attempt: impl Fn() -> io::Result<T>,
) -> io::Result<T> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    const DELETE_PENDING: i32 = 303;
    if !cfg!(windows) {
        return attempt();
    }
    let start = Instant::now();
    loop {
        let outcome = attempt();
        let Err(error) = &outcome else { return outcome };
        let Some(ACCESS_DENIED | SHARING_VIOLATION | DELETE_PENDING) = error.raw_os_error() else {
            return outcome;
        };
        if start.elapsed() > timeout {
            let cause = format!("{error}; another program may have it open");
            return Err(io::Error::new(error.kind(), cause));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

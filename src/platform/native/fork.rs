//! Telling a forked child from its parent. A child has the parent's memory, but none of its other threads.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The forks that led to this process. Asking for its id instead would be a system call at each use.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was started.
pub struct Origin(OnceLock<usize>);

impl Origin {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Says that it is this one, unless it has been set.
    pub fn set(&self) {
        self.0.get_or_init(|| {
            #[cfg(unix)]
            count_forks();
            FORKS.load(Ordering::Relaxed)
        });
    }

    /// Whether this process was forked from it.
    pub fn is_a_parent(&self) -> bool {
        self.0.get().is_some_and(|&forks| forks != FORKS.load(Ordering::Relaxed))
    }
}

#[cfg(unix)]
fn count_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        // SAFETY: POSIX gives it this signature, and it only keeps the pointers.
        safe fn pthread_atfork(before: Handler, parent: Handler, child: Handler)
        -> std::ffi::c_int;
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    pthread_atfork(None, None, Some(in_child));
}

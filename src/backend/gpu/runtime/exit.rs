//! Ending the process while other threads use a GPU.
//!
//! `exit` runs the driver's destructors with those threads still inside it, and then it crashes. So
//! a handler that runs first stops threads at the driver's door, and lets the work in flight end.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::device::Link;

/// After this long the process exits anyway: a hang would be worse than a crash.
const PATIENCE: Duration = Duration::from_secs(20);

static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static VISITORS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is inside the driver, or is the one that exits.
    static IS_ADMITTED: Cell<bool> = const { Cell::new(false) };
    static OPENER: Opener = const { Opener };
}

/// A thread that opened a device is the likeliest to exit, and its destructors precede all handlers.
struct Opener;

impl Drop for Opener {
    fn drop(&mut self) {
        go_first();
    }
}

/// The process does not exit while this lives.
pub struct Visit {
    is_outermost: bool,
}

/// Never returns if another thread has begun to end the process.
pub fn enter_driver() -> Visit {
    let is_outermost = !IS_ADMITTED.replace(true);
    if is_outermost {
        VISITORS.fetch_add(1, SeqCst);
        if IS_EXITING.load(SeqCst) {
            VISITORS.fetch_sub(1, SeqCst);
            loop {
                std::thread::park();
            }
        }
    }
    Visit { is_outermost }
}

/// Runs `calls` as a visit.
pub fn visit<T>(calls: impl FnOnce() -> T) -> T {
    let _visit = enter_driver();
    calls()
}

impl Drop for Visit {
    fn drop(&mut self) {
        if self.is_outermost {
            IS_ADMITTED.set(false);
            VISITORS.fetch_sub(1, SeqCst);
        }
    }
}

pub fn watch(link: &Arc<Link>) {
    let mut links = LINKS.lock();
    links.retain(|known| known.strong_count() > 0);
    links.push(Arc::downgrade(link));
    _ = OPENER.try_with(|_| ());
    go_first();
}

/// Handlers run from the newest to the oldest, and a driver adds its own as it first compiles.
pub fn go_first() {
    unsafe extern "C" {
        // SAFETY: every C library has it, with this signature.
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    atexit(leave);
}

extern "C" fn leave() {
    if IS_EXITING.swap(true, SeqCst) {
        return;
    }
    let (own, deadline) = (usize::from(IS_ADMITTED.replace(true)), Instant::now() + PATIENCE);
    while VISITORS.load(SeqCst) > own && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    let links = std::mem::take(&mut *LINKS.lock());
    for link in links.iter().filter_map(Weak::upgrade) {
        link.drain(deadline.saturating_duration_since(Instant::now()));
        // Its last handle may have gone meanwhile, and a driver need not survive a close now.
        std::mem::forget(link);
    }
}

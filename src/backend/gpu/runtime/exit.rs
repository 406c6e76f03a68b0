//! Ending the process while other threads use a GPU.
//!
//! `exit` runs the driver's destructors with those threads still inside it, and then it crashes. So
//! a handler that runs first keeps threads from entering the driver, and lets the work in flight end.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// After this long the process exits anyway: a hang would be worse than a crash.
const TIMEOUT: Duration = Duration::from_secs(20);

static DEVICES: Mutex<Vec<Weak<dyn Drain>>> = Mutex::new(Vec::new());
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static THREADS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Whether this thread is inside the driver, or is the one that exits.
    static IS_IN_DRIVER: Cell<bool> = const { Cell::new(false) };
    static OPENER: Opener = const { Opener };
}

/// A device whose work must end before the process does.
pub trait Drain: Send + Sync {
    /// Waits up to `timeout` for the work in flight. It must need no thread-local state.
    fn drain(&self, timeout: Duration);
}

/// A thread that opened a device is the likeliest to exit, and its destructors precede all handlers.
struct Opener;

impl Drop for Opener {
    fn drop(&mut self) {
        register_handler();
    }
}

/// The process does not exit while this lives.
pub struct DriverGuard {
    is_outermost: bool,
}

/// Never returns if another thread has begun to end the process.
pub fn enter_driver() -> DriverGuard {
    let is_outermost = !IS_IN_DRIVER.replace(true);
    if is_outermost {
        THREADS_IN_DRIVER.fetch_add(1, SeqCst);
        if IS_EXITING.load(SeqCst) {
            THREADS_IN_DRIVER.fetch_sub(1, SeqCst);
            loop {
                std::thread::park();
            }
        }
    }
    DriverGuard { is_outermost }
}

/// Runs `calls` under a [`DriverGuard`].
pub fn in_driver<T>(calls: impl FnOnce() -> T) -> T {
    let _guard = enter_driver();
    calls()
}

impl Drop for DriverGuard {
    fn drop(&mut self) {
        if self.is_outermost {
            IS_IN_DRIVER.set(false);
            THREADS_IN_DRIVER.fetch_sub(1, SeqCst);
        }
    }
}

pub fn watch(device: &Arc<impl Drain + 'static>) {
    let mut devices = DEVICES.lock();
    devices.retain(|known| known.strong_count() > 0);
    devices.push(Arc::downgrade(device) as _);
    _ = OPENER.try_with(|_| ());
    register_handler();
}

/// Makes our handler the first to run. The newest runs first, and a driver adds its own as it compiles.
pub fn register_handler() {
    unsafe extern "C" {
        // SAFETY: every C library has it, with this signature.
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    atexit(on_exit);
}

extern "C" fn on_exit() {
    if IS_EXITING.swap(true, SeqCst) {
        return;
    }
    let (own, deadline) = (usize::from(IS_IN_DRIVER.replace(true)), Instant::now() + TIMEOUT);
    while THREADS_IN_DRIVER.load(SeqCst) > own && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    let devices = std::mem::take(&mut *DEVICES.lock());
    for device in devices.iter().filter_map(Weak::upgrade) {
        device.drain(deadline.saturating_duration_since(Instant::now()));
        // Its last handle may have gone meanwhile, and a driver need not survive a close now.
        std::mem::forget(device);
    }
}

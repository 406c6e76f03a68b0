//! Ending or forking the process while other threads use a GPU.
//!
//! `exit` runs the driver's destructors with those threads still inside it, and then it crashes. So
//! a handler that runs first keeps threads from entering the driver, and lets the work in flight end.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::fork::Origin;
use super::gpu::Core;

/// After this long the process exits anyway: a hang would be worse than a crash.
const TIMEOUT: Duration = Duration::from_secs(20);
/// A thread that is turned away first waits this long for the process to end, since it may crash if it
/// goes on once the driver is unloaded. It must not wait for ever: a later handler may need its locks.
const GRACE: Duration = Duration::from_secs(10);

static DEVICES: Mutex<Vec<Weak<Core>>> = Mutex::new(Vec::new());
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static DRAINED_AT: OnceLock<Instant> = OnceLock::new();
static THREADS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);
static OPENED_A_DEVICE: Origin = Origin::new();

thread_local! {
    static IS_IN_DRIVER: Cell<bool> = const { Cell::new(false) };
    static OPENER: Opener = const { Opener };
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

/// Fails with the reason if no driver will ever work in this process.
pub fn expect_own_process() -> Result<(), &'static str> {
    match OPENED_A_DEVICE.is_a_parent() {
        true => Err("this process was forked from one that had opened a GPU, and drivers do not \
                     survive that; start a new process instead"),
        false => Ok(()),
    }
}

/// Whether dropping an object could reach a driver that is unloaded, or that is a parent's.
pub(super) fn must_leak() -> bool {
    IS_EXITING.load(SeqCst) || OPENED_A_DEVICE.is_a_parent()
}

/// Fails with the reason if the process is ending, or is a forked child.
pub fn enter_driver() -> Result<DriverGuard, &'static str> {
    expect_own_process()?;
    let guard = DriverGuard { is_outermost: !IS_IN_DRIVER.replace(true) };
    if guard.is_outermost {
        THREADS_IN_DRIVER.fetch_add(1, SeqCst);
        if IS_EXITING.load(SeqCst) {
            drop(guard);
            std::thread::sleep(GRACE.saturating_sub(DRAINED_AT.wait().elapsed()));
            return Err("the process is ending");
        }
    }
    Ok(guard)
}

impl Drop for DriverGuard {
    fn drop(&mut self) {
        if self.is_outermost {
            IS_IN_DRIVER.set(false);
            THREADS_IN_DRIVER.fetch_sub(1, SeqCst);
        }
    }
}

pub(super) fn watch(device: &Arc<Core>) {
    OPENED_A_DEVICE.set();
    let mut devices = DEVICES.lock();
    devices.retain(|known| known.strong_count() > 0);
    devices.push(Arc::downgrade(device));
    _ = OPENER.try_with(|_| ());
    register_handler();
}

/// Makes our handler the first to run. The newest runs first, and a driver adds its own as it compiles.
pub fn register_handler() {
    unsafe extern "C" {
        // SAFETY: every C library has it, with this signature.
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    // Windows stops the other threads before it unloads a driver, and in a DLL before this would run.
    if cfg!(unix) {
        atexit(drain_devices);
    }
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    skip_older_handlers_in_a_child();
}

/// They are its parent's. NVIDIA's would crash the child, and leave the parent's device hanging.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn skip_older_handlers_in_a_child() {
    use std::ffi::c_void;
    use std::ptr::null_mut;

    unsafe extern "C" {
        // SAFETY: glibc gives them these signatures, and `on_exit` only hands its pointer back.
        safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void)
        -> c_int;
        safe fn _exit(status: c_int) -> !;
        fn fflush(stream: *mut c_void) -> c_int;
    }
    extern "C" fn end_child(status: c_int, _: *mut c_void) {
        if OPENED_A_DEVICE.is_a_parent() {
            // SAFETY: a null pointer stands for every stream.
            unsafe { fflush(null_mut()) };
            _exit(status);
        }
    }
    on_exit(end_child, null_mut());
}

extern "C" fn drain_devices() {
    // The threads that a child would wait for are its parent's.
    if expect_own_process().is_err() || IS_EXITING.swap(true, SeqCst) {
        return;
    }
    let (own, deadline) = (usize::from(IS_IN_DRIVER.get()), Instant::now() + TIMEOUT);
    while THREADS_IN_DRIVER.load(SeqCst) > own && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    // The callbacks that a wait runs may come back to the driver.
    IS_IN_DRIVER.set(true);
    let devices = std::mem::take(&mut *DEVICES.lock());
    for device in devices.iter().filter_map(Weak::upgrade) {
        device.drain(deadline.saturating_duration_since(Instant::now()));
        // Its last handle may have gone meanwhile, and a driver need not survive a close now.
        std::mem::forget(device);
    }
    IS_IN_DRIVER.set(own == 1);
    DRAINED_AT.get_or_init(Instant::now);
}

//! Keeping other threads out of tapegrad during a `fork`, since the child could never take a lock that they hold.
//!
//! It uses atomics alone, because the child must be able to open the gate again.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

const PAUSE: Duration = Duration::from_micros(200);

static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static IS_FORKING: AtomicBool = AtomicBool::new(false);

/// No fork starts while this lives.
pub struct Inside(());

impl Inside {
    pub fn enter() -> Self {
        loop {
            THREADS_INSIDE.fetch_add(1, SeqCst);
            if !IS_FORKING.load(SeqCst) {
                return Self(());
            }
            THREADS_INSIDE.fetch_sub(1, SeqCst);
            std::thread::sleep(PAUSE);
        }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        THREADS_INSIDE.fetch_sub(1, SeqCst);
    }
}

/// For a thread that is inside, and goes back to Python for a while. That may be in order to fork.
pub fn outside<R>(python: impl FnOnce() -> R) -> R {
    struct Return;

    impl Drop for Return {
        fn drop(&mut self) {
            std::mem::forget(Inside::enter());
        }
    }

    THREADS_INSIDE.fetch_sub(1, SeqCst);
    let _return = Return;
    python()
}

#[pyfunction]
fn close_gate(py: Python) {
    IS_FORKING.store(true, SeqCst);
    py.detach(|| {
        while THREADS_INSIDE.load(SeqCst) > 0 {
            std::thread::sleep(PAUSE);
        }
    });
}

#[pyfunction]
fn open_gate() {
    IS_FORKING.store(false, SeqCst);
}

/// Another thread may have been counted for the moment that it took to find the gate closed.
#[pyfunction]
fn open_gate_in_child() {
    THREADS_INSIDE.store(0, SeqCst);
    open_gate();
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    if cfg!(unix) {
        let hooks = [
            ("before", wrap_pyfunction!(close_gate, module)?),
            ("after_in_parent", wrap_pyfunction!(open_gate, module)?),
            ("after_in_child", wrap_pyfunction!(open_gate_in_child, module)?),
        ];
        module.py().import("os")?.call_method(
            "register_at_fork",
            (),
            Some(&hooks.into_py_dict(module.py())?),
        )?;
    }
    Ok(())
}

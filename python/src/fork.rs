//! Keeping other threads out of tapegrad during a `fork`, since the child could never take a lock that they hold.
//!
//! It uses atomics alone, because the child must be able to open the gate again.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

const PAUSE: Duration = Duration::from_micros(200);

static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);
static THREADS_FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Its other hooks may call tapegrad while the gate is closed.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

fn enter() {
    loop {
        THREADS_INSIDE.fetch_add(1, SeqCst);
        if THREADS_FORKING.load(SeqCst) == 0 || IS_FORKING.get() {
            return;
        }
        leave();
        std::thread::sleep(PAUSE);
    }
}

fn leave() {
    THREADS_INSIDE.fetch_sub(1, SeqCst);
}

/// Calls its function as it drops.
struct Finally(fn());

impl Drop for Finally {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs `work` without the GIL. No fork starts meanwhile.
pub fn detached<R: Send>(py: Python, work: impl FnOnce() -> R + Send) -> R {
    py.detach(|| {
        enter();
        let _leave = Finally(leave);
        work()
    })
}

/// Goes back to Python from inside [`detached`]. That may be in order to fork.
pub fn attached<R>(work: impl FnOnce(Python) -> R) -> R {
    leave();
    let _enter = Finally(enter);
    Python::attach(work)
}

#[pyfunction]
fn close_gate(py: Python) {
    IS_FORKING.set(true);
    THREADS_FORKING.fetch_add(1, SeqCst);
    py.detach(|| {
        while THREADS_INSIDE.load(SeqCst) > 0 {
            std::thread::sleep(PAUSE);
        }
    });
}

#[pyfunction]
fn open_gate() {
    IS_FORKING.set(false);
    THREADS_FORKING.fetch_sub(1, SeqCst);
}

/// The parent's other threads may have been counted: as forking too, or for the moment that they
/// took to find the gate closed.
#[pyfunction]
fn open_gate_in_child() {
    IS_FORKING.set(false);
    THREADS_FORKING.store(0, SeqCst);
    THREADS_INSIDE.store(0, SeqCst);
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    if cfg!(unix) {
        let py = module.py();
        let hooks = [
            ("before", wrap_pyfunction!(close_gate, module)?),
            ("after_in_parent", wrap_pyfunction!(open_gate, module)?),
            ("after_in_child", wrap_pyfunction!(open_gate_in_child, module)?),
        ];
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks.into_py_dict(py)?))?;
    }
    Ok(())
}

//! The one way from Python into tapegrad.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use pyo3::{ffi, intern};
use rustc_hash::FxHashMap;
use tapegrad::ContextGuard;

use crate::failure::{self, Failure, Result};
use crate::fork;
use crate::output::Value;

thread_local! {
    /// What a signal's handler raised while this thread waited, such as `KeyboardInterrupt`.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `body` without the GIL, since any op may compute or wait. Its ops are blamed on the user's
/// line.
pub fn run(
    py: Python,
    body: Box<dyn FnOnce() -> Result<Value> + Send + '_>,
) -> PyResult<Py<PyAny>> {
    let (location, depth) = users_line(py)?;
    let outcome = fork::detached(py, || {
        let _location = ContextGuard::location(location);
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(Failure::of_panic(panic)))
    });
    // Not every op passes `Error::Interrupted` on: some keep it as a fault of their result.
    INTERRUPTION.take().map_or(Ok(()), Err)?;
    failure::show_warnings(py, depth + 1)?;
    outcome.map_err(|failure| failure.into_exception(py))?.into_object(py)
}

/// Lets Ctrl-C end the waits in `read`. That must hold no lock as it waits, since a signal's
/// handler may call tapegrad.
pub fn interruptibly<R>(read: impl FnOnce() -> R) -> R {
    let _interrupt = ContextGuard::interrupt(is_interrupted);
    read()
}

/// Runs the handlers of any signals that have come, and says whether one has raised.
pub fn is_interrupted() -> bool {
    if INTERRUPTION.with_borrow(Option::is_none) {
        INTERRUPTION.set(fork::attached(|py| py.check_signals().err()));
    }
    INTERRUPTION.with_borrow(Option::is_some)
}

/// The innermost line that is outside the package, and the number of frames inside that.
fn users_line(py: Python) -> PyResult<(&'static str, i32)> {
    static PACKAGE: PyOnceLock<String> = PyOnceLock::new();
    let package = PACKAGE
        .get_or_try_init(py, || py.import("tapegrad._bound")?.getattr("PACKAGE")?.extract())?;
    // SAFETY: this thread is attached, and the call gives a borrowed reference or null.
    let mut frame = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) };
    let mut depth = 0;
    while let Some(current) = frame {
        let file = current.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
        let file = file.cast::<PyString>()?.to_string_lossy();
        if !file.starts_with(package) {
            let line: Option<u32> = current.getattr(intern!(py, "f_lineno"))?.extract()?;
            return Ok((label(&file, line.unwrap_or(0)), depth));
        }
        frame = Some(current.getattr(intern!(py, "f_back"))?).filter(|outer| !outer.is_none());
        depth += 1;
    }
    Ok(("an unknown line", 0))
}

/// Kept for good, as the location of a line of Rust is.
fn label(file: &str, line: u32) -> &'static str {
    type Labels = FxHashMap<String, FxHashMap<u32, &'static str>>;
    static LABELS: Mutex<Labels> = Mutex::new(FxHashMap::with_hasher(rustc_hash::FxBuildHasher));
    let mut labels = LABELS.lock();
    if let Some(known) = labels.get(file).and_then(|lines| lines.get(&line)) {
        return known;
    }
    labels.entry(file.into()).or_default().entry(line).or_insert(format!("{file}:{line}").leak())
}

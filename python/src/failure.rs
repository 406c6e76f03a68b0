//! Panics, errors and warnings, as Python's.

use std::any::Any;
use std::cell::RefCell;

use pyo3::exceptions::{PyOSError, PyTypeError, PyUserWarning, PyValueError};
use pyo3::prelude::*;
use tapegrad::{Error, PanicKind};

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    Exception(PyErr),
    Fault(Error),
    /// Without a kind, it is a bug of ours.
    Mistake(Option<PanicKind>, String),
}

pub fn value_error(message: impl Into<String>) -> Failure {
    Failure::Exception(PyValueError::new_err(message.into()))
}

pub fn type_error(message: impl Into<String>) -> Failure {
    Failure::Exception(PyTypeError::new_err(message.into()))
}

/// A `ValueError`, unless the condition holds.
pub fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(value_error(message)) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

impl Failure {
    pub fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let kind = PanicKind::of(&*payload);
        let literal = payload.downcast_ref::<&str>().map(|text| text.to_string());
        let message = literal.or_else(|| payload.downcast_ref::<String>().cloned());
        match payload.downcast::<PyErr>() {
            Ok(exception) => Self::Exception(*exception),
            Err(_) => Self::Mistake(kind, message.unwrap_or_default()),
        }
    }

    pub fn into_exception(self, py: Python) -> PyErr {
        match self {
            Self::Exception(exception) => exception,
            Self::Mistake(kind, message) => {
                exception(py, "mistake", (kind.map(|own| format!("{own:?}")), message))
            }
            Self::Fault(ref error @ Error::Io { ref cause, ref path, .. }) => {
                // The kind picks the subclass, such as `FileNotFoundError`.
                let class = PyErr::from(std::io::Error::from(cause.kind())).get_type(py);
                match cause.raw_os_error().filter(|_| cfg!(unix)) {
                    Some(code) => {
                        PyOSError::new_err((code, error.to_string(), path.clone().into_os_string()))
                    }
                    None => PyErr::from_type(class, error.to_string()),
                }
            }
            Self::Fault(error) => exception(py, class_of(&error), (error.to_string(),)),
        }
    }
}

fn class_of(error: &Error) -> &'static str {
    match error {
        Error::IndexOutOfRange { .. } => "IndexFault",
        Error::InvalidValue { .. }
        | Error::Format { .. }
        | Error::Mismatch { .. }
        | Error::Shader { .. } => "ValueFault",
        Error::OutOfMemory { .. } | Error::TooLarge { .. } => "OutOfMemoryError",
        Error::StepSkipped { cause, .. } | Error::ChangeSkipped { cause, .. } => class_of(cause),
        _ => "Fault",
    }
}

/// What `maker`, in `tapegrad._errors`, makes of `arguments`.
pub fn exception<'py>(
    py: Python<'py>,
    maker: &str,
    arguments: impl pyo3::call::PyCallArgs<'py>,
) -> PyErr {
    let made =
        py.import("tapegrad._errors").and_then(|errors| errors.getattr(maker)?.call1(arguments));
    made.map_or_else(|error| error, PyErr::from_value)
}

thread_local! {
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("tapegrad")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            _ = WARNINGS.try_with(|warnings| warnings.borrow_mut().push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// The hook and the logger are this library's own, since it links its own copies of `std` and
/// `log`.
pub fn capture_panics_and_warnings() {
    std::panic::set_hook(Box::new(|_| ()));
    _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Warn);
}

pub fn show_warnings(py: Python, stack_level: i32) -> PyResult<()> {
    for warning in WARNINGS.take() {
        py.import("warnings")?
            .call_method1("warn", (warning, py.get_type::<PyUserWarning>(), stack_level))?;
    }
    Ok(())
}

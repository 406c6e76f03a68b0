//! The way from tapegrad back into Python.

use std::panic::resume_unwind;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::argument::{Argument, arguments, mismatch};
use crate::fork;
use crate::output::Output;

#[derive(Clone)]
pub struct Callback(Arc<Py<PyAny>>);

arguments! {
    Callback: "Callable[..., object]", |object| match object.is_callable() {
        true => Ok(Callback(Arc::new(object.clone().unbind()))),
        false => Err(mismatch()),
    };
}

impl Callback {
    /// Calls it with the tuple `arguments`. An exception unwinds the Rust in between, as a panic in
    /// a user's closure would, and [`run`](crate::call::run) raises it again.
    pub fn call<R: Argument>(&self, arguments: impl Output) -> R {
        let outcome = fork::attached(|py| {
            let arguments = arguments.into_value().into_object(py)?;
            let arguments =
                arguments.bind(py).cast::<PyTuple>().map_or(PyTuple::empty(py), Bound::clone);
            let result = self.0.bind(py).call1(arguments)?;
            R::convert(&result).map_err(|_| {
                crate::failure::exception(
                    py,
                    "wrong_type",
                    ("the function's result", R::annotation(), result),
                )
            })
        });
        outcome.unwrap_or_else(|error| resume_unwind(Box::new(error)))
    }
}

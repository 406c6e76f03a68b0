//! `tapegrad._core`: tables of functions over tapegrad's public API, and the one way to call them.
//!
//! The package `python/tapegrad` turns each row into a Python function, and `python/write_stubs.py` into a stub.

#[macro_use]
mod function;
#[macro_use]
mod operand;

mod argument;
mod call;
mod callback;
mod failure;
mod fork;
mod handle;
mod host;
mod output;

mod autograd;
mod distributions;
mod io;
mod models;
mod modules;
mod ops;
mod optim;
mod runtime;

use function::{Binding, Function};
use pyo3::prelude::*;

/// The modules of `tapegrad._bound`. The package exports all but `primitive`, which its own code
/// builds on.
const NAMESPACES: &[(&str, &[&[Function]])] = &[
    (
        "tensor",
        &[
            ops::creation::TENSOR,
            ops::elementwise::UNARY,
            ops::elementwise::BINARY,
            ops::elementwise::TENSOR,
            ops::index::TENSOR,
            ops::linalg::TENSOR,
            ops::reduce::TENSOR,
            ops::shape::TENSOR,
        ],
    ),
    ("methods", &[ops::shape::METHODS]),
    ("special", &[ops::elementwise::SPECIAL_UNARY, ops::elementwise::SPECIAL]),
    ("linalg", &[ops::linalg::LINALG]),
    ("fft", &[ops::fft::FFT, ops::fft::ALONG_ONE, ops::fft::ALONG_TWO, ops::fft::ALONG_ANY]),
    (
        "functional",
        &[
            ops::layers::ACTIVATIONS,
            ops::layers::FUNCTIONAL,
            ops::losses::FUNCTIONAL,
            ops::spatial::CONVOLUTIONS,
            ops::spatial::ADAPTIVE_POOLS,
            ops::spatial::FUNCTIONAL,
        ],
    ),
    (
        "primitive",
        &[
            autograd::PRIMITIVES,
            distributions::PRIMITIVES,
            host::PRIMITIVES,
            io::PRIMITIVES,
            models::PRIMITIVES,
            modules::PRIMITIVES,
            ops::creation::PRIMITIVES,
            ops::fft::PRIMITIVES,
            ops::index::PRIMITIVES,
            ops::layers::PRIMITIVES,
            ops::linalg::PRIMITIVES,
            ops::losses::PRIMITIVES,
            ops::reduce::PRIMITIVES,
            ops::shape::PRIMITIVES,
            ops::spatial::PRIMITIVES,
            optim::PRIMITIVES,
            runtime::PRIMITIVES,
        ],
    ),
];

/// Each namespace's name and functions.
#[pyfunction]
fn namespaces() -> Vec<(&'static str, Vec<Binding>)> {
    let bindings =
        |tables: &[&'static [Function]]| tables.iter().copied().flatten().map(Binding).collect();
    NAMESPACES.iter().map(|&(name, tables)| (name, bindings(tables))).collect()
}

#[pymodule]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    failure::capture_panics_and_warnings();
    fork::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Binding>()?;
    module.add_class::<handle::Handle>()?;
    module.add_class::<handle::Object>()?;
    module.add_function(wrap_pyfunction!(namespaces, module)?)
}

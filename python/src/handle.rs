//! What the package's classes hold of Rust.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use tapegrad::{Buffer, DType, Device, Generator, Param, Tensor};

use crate::argument::{Argument, arguments, mismatch};
use crate::failure::{Result, value_error};
use crate::fork;

/// In the order of `tapegrad._dtypes.ALL`.
const DTYPES: [DType; 10] = {
    use DType::*;
    [Bool, U8, I32, I64, F16, BF16, F32, F64, C64, C128]
};

/// The `_handle` of a `tapegrad.Tensor`. Writing to a plain tensor gives it another.
#[pyclass(frozen, module = "tapegrad._core")]
#[derive(Clone)]
pub struct Handle(pub Stored);

#[derive(Clone)]
pub enum Stored {
    Tensor(Tensor),
    Param(Param),
    Buffer(Buffer),
}

impl From<Param> for Handle {
    fn from(param: Param) -> Self {
        Self(Stored::Param(param))
    }
}

impl From<Buffer> for Handle {
    fn from(buffer: Buffer) -> Self {
        Self(Stored::Buffer(buffer))
    }
}

fn tensor_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "tapegrad._tensor", "Tensor")
}

impl Handle {
    /// That of `object`, if it is a tensor.
    pub fn of<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Self>>> {
        let py = object.py();
        if !object.get_type().is_subclass(tensor_class(py)?)? {
            return Ok(None);
        }
        Ok(Some(object.getattr(intern!(py, "_handle"))?.cast_into()?))
    }

    /// A new `tapegrad.Tensor`.
    pub fn wrap(py: Python, tensor: Tensor) -> PyResult<Py<PyAny>> {
        static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let new = NEW
            .get_or_try_init(py, || py.get_type::<PyAny>().getattr("__new__").map(Bound::unbind))?;
        let object = new.bind(py).call1((tensor_class(py)?,))?;
        object.setattr(intern!(py, "_handle"), Self(Stored::Tensor(tensor)))?;
        Ok(object.unbind())
    }

    /// A parameter has a lock, whose holder may be waiting for the GIL.
    pub fn tensor(&self, py: Python) -> Tensor {
        match &self.0 {
            Stored::Tensor(tensor) => tensor.clone(),
            Stored::Param(param) => fork::detached(py, || param.value()),
            Stored::Buffer(buffer) => fork::detached(py, || buffer.value()),
        }
    }
}

#[pymethods]
impl Handle {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        match &self.0 {
            Stored::Param(param) => PyTuple::new(py, param.shape()),
            _ => PyTuple::new(py, self.tensor(py).shape()),
        }
    }

    /// Its place in `tapegrad._dtypes.ALL`.
    #[getter]
    fn dtype(&self, py: Python) -> Option<usize> {
        let dtype = self.tensor(py).dtype();
        DTYPES.iter().position(|&known| known == dtype)
    }

    /// `None` for the CPU.
    #[getter]
    fn adapter(&self, py: Python) -> Option<usize> {
        crate::runtime::adapter_of(self.tensor(py).device())
    }

    #[getter]
    fn requires_grad(&self) -> bool {
        match &self.0 {
            Stored::Tensor(tensor) => tensor.is_tracked(),
            Stored::Param(param) => !param.is_frozen(),
            Stored::Buffer(_) => false,
        }
    }

    /// Whether it is a parameter or a buffer, which keeps its identity as its values change.
    #[getter]
    fn is_state(&self) -> bool {
        !matches!(self.0, Stored::Tensor(_))
    }
}

/// Any other value of Rust's.
#[pyclass(frozen, module = "tapegrad._core")]
pub struct Object(pub Arc<dyn Any + Send + Sync>);

/// An [`Object`] that holds a `T`.
pub struct Held<T>(pub Arc<T>);

pub fn hold<T>(value: T) -> Held<T> {
    Held(Arc::new(value))
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Held<Mutex<T>> {
    /// It does not wait, since the user might be this thread, further up its stack.
    pub fn exclusive(&self) -> Result<MutexGuard<'_, T>> {
        self.try_lock().ok_or_else(|| {
            value_error("this optimizer, cache or writer is in use by a call that has not returned")
        })
    }
}

impl<T: Send + Sync + 'static> Argument for Held<T> {
    fn annotation() -> String {
        "Object".into()
    }

    fn convert(object: &Bound<PyAny>) -> PyResult<Self> {
        object.cast::<Object>()?.get().0.clone().downcast().map(Self).map_err(|_| mismatch())
    }
}

/// A generator, or the default one for `None`.
pub struct Rng(Held<Generator>);

impl Rng {
    pub fn on(&self, device: &Device) -> Generator {
        self.0.on(device)
    }
}

/// The `Object` that a function of the package finds for `argument`.
fn resolved<T: Send + Sync + 'static>(
    resolver: &PyOnceLock<Py<PyAny>>,
    module: &str,
    argument: &Bound<PyAny>,
) -> PyResult<Held<T>> {
    Held::convert(&resolver.import(argument.py(), module, "resolve")?.call1((argument,))?)
}

arguments! {
    Stored: "Tensor", |object| Ok(Handle::of(object)?.ok_or_else(mismatch)?.get().0.clone());
    Tensor: "Tensor", |object| Ok(Handle::of(object)?.ok_or_else(mismatch)?.get().tensor(object.py()));
    Param: "Tensor", |object| match Stored::convert(object)? {
        Stored::Param(param) => Ok(param),
        _ => Err(mismatch()),
    };
    Buffer: "Tensor", |object| match Stored::convert(object)? {
        Stored::Buffer(buffer) => Ok(buffer),
        _ => Err(mismatch()),
    };
    DType: "dtype", |object| {
        let place = object.getattr(intern!(object.py(), "_place")).map_err(|_| mismatch())?;
        DTYPES.get(place.extract::<usize>()?).copied().ok_or_else(mismatch)
    };
    Device: "DeviceLike | None", |object| {
        static RESOLVER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        Ok(Device::clone(&*resolved(&RESOLVER, "tapegrad._devices", object)?))
    };
    Rng: "Generator | None", |object| {
        static RESOLVER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        resolved(&RESOLVER, "tapegrad._generators", object).map(Rng)
    };
}

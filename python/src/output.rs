//! From a function's result to Python's objects.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyComplex, PyList, PyTuple};
use tapegrad::{Buffer, Complex, Param, Tensor};

use crate::argument::Bytes;
use crate::handle::{Handle, Held, Object};
use crate::host::HostArray;

/// A result, made without the GIL.
pub enum Value {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(Complex<f64>),
    Text(String),
    Path(PathBuf),
    Bytes(Vec<u8>),
    Tensor(Tensor),
    Handle(Handle),
    Object(Arc<dyn Any + Send + Sync>),
    Array(HostArray),
    Tuple(Vec<Value>),
    List(Vec<Value>),
}

impl Value {
    pub fn into_object(self, py: Python) -> PyResult<Py<PyAny>> {
        let each = |values: Vec<Self>| -> PyResult<Vec<_>> {
            values.into_iter().map(|value| value.into_object(py)).collect()
        };
        match self {
            Self::None => Ok(py.None()),
            Self::Bool(value) => value.into_py_any(py),
            Self::Int(value) => value.into_py_any(py),
            Self::Float(value) => value.into_py_any(py),
            Self::Complex(value) => PyComplex::from_doubles(py, value.re, value.im).into_py_any(py),
            Self::Text(text) => text.into_py_any(py),
            Self::Path(path) => path.into_py_any(py),
            Self::Bytes(bytes) => PyBytes::new(py, &bytes).into_py_any(py),
            Self::Tensor(tensor) => Handle::wrap(py, tensor),
            Self::Handle(handle) => handle.into_py_any(py),
            Self::Object(object) => Object(object).into_py_any(py),
            Self::Array(array) => array.into_py_any(py),
            Self::Tuple(values) => PyTuple::new(py, each(values)?)?.into_py_any(py),
            Self::List(values) => PyList::new(py, each(values)?)?.into_py_any(py),
        }
    }
}

pub trait Output {
    /// In the names of `tapegrad._types`.
    fn annotation() -> String;
    fn into_value(self) -> Value;
}

macro_rules! outputs {
    ($($type:ty: $annotation:literal, |$result:ident| $value:expr;)*) => {$(
        impl Output for $type {
            fn annotation() -> String {
                $annotation.into()
            }

            fn into_value(self) -> Value {
                let $result = self;
                $value
            }
        }
    )*};
}

outputs! {
    (): "None", |_unit| Value::None;
    bool: "bool", |x| Value::Bool(x);
    i32: "int", |x| Value::Int(x.into());
    i64: "int", |x| Value::Int(x.into());
    u64: "int", |x| Value::Int(x.into());
    usize: "int", |x| Value::Int(x as i128);
    f64: "float", |x| Value::Float(x);
    String: "str", |text| Value::Text(text);
    PathBuf: "pathlib.Path", |path| Value::Path(path);
    Bytes: "bytes", |bytes| Value::Bytes(bytes.0);
    Tensor: "Tensor", |tensor| Value::Tensor(tensor);
    Param: "Handle", |param| Value::Handle(param.into());
    Buffer: "Handle", |buffer| Value::Handle(buffer.into());
    Value: "Any", |value| value;
}

impl<T: Send + Sync + 'static> Output for Held<T> {
    fn annotation() -> String {
        "Object".into()
    }

    fn into_value(self) -> Value {
        Value::Object(self.0)
    }
}

impl<T: Output> Output for Option<T> {
    fn annotation() -> String {
        format!("{} | None", T::annotation())
    }

    fn into_value(self) -> Value {
        self.map_or(Value::None, T::into_value)
    }
}

impl<T: Output> Output for Vec<T> {
    fn annotation() -> String {
        format!("list[{}]", T::annotation())
    }

    fn into_value(self) -> Value {
        Value::List(self.into_iter().map(T::into_value).collect())
    }
}

/// A tuple of any length.
pub struct Tuple<T>(pub Vec<T>);

impl<T: Output> Output for Tuple<T> {
    fn annotation() -> String {
        format!("tuple[{}, ...]", T::annotation())
    }

    fn into_value(self) -> Value {
        Value::Tuple(self.0.into_iter().map(T::into_value).collect())
    }
}

macro_rules! tuples {
    ($($($place:tt $item:ident),+;)*) => {$(
        impl<$($item: Output),+> Output for ($($item,)+) {
            fn annotation() -> String {
                format!("tuple[{}]", [$($item::annotation()),+].join(", "))
            }

            fn into_value(self) -> Value {
                Value::Tuple(vec![$(self.$place.into_value()),+])
            }
        }
    )*};
}

tuples! {
    0 A;
    0 A, 1 B;
    0 A, 1 B, 2 C;
    0 A, 1 B, 2 C, 3 D;
}

//! Tensors and numbers as operands.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyType};
use tapegrad::{Complex, DType, Device, Tensor};

use crate::argument::{arguments, mismatch};
use crate::failure::{Result, type_error};
use crate::handle::Handle;

#[derive(Clone)]
pub enum Operand {
    Tensor(Tensor),
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(Complex<f64>),
}

/// Evaluates `$body` with `$operand` as whichever Rust type it holds.
macro_rules! with {
    ($operand:ident => $body:expr) => {
        match $operand {
            $crate::operand::Operand::Tensor($operand) => $body,
            $crate::operand::Operand::Bool($operand) => $body,
            $crate::operand::Operand::Int($operand) => $body,
            $crate::operand::Operand::Float($operand) => $body,
            $crate::operand::Operand::Complex($operand) => $body,
        }
    };
}

/// A real number that keeps all of an integer's digits.
#[derive(Clone, Copy)]
pub enum Real {
    Int(i64),
    Float(f64),
}

/// [`with!`], for a [`Real`].
macro_rules! with_real {
    ($real:ident => $body:expr) => {
        match $real {
            $crate::operand::Real::Int($real) => $body,
            $crate::operand::Real::Float($real) => $body,
        }
    };
}

arguments! {
    Operand: "Operand", |object| match Handle::of(object)? {
        Some(handle) => Ok(Operand::Tensor(handle.get().tensor(object.py()))),
        None => number(object),
    };
    Real: "float", |object| match Operand::convert(object)? {
        Operand::Bool(value) => Ok(Real::Int(value.into())),
        Operand::Int(value) => Ok(Real::Int(value)),
        Operand::Float(value) => Ok(Real::Float(value)),
        Operand::Tensor(tensor) if !tensor.is_tracked() => Real::convert(&object.call_method0("item")?),
        _ => Err(mismatch()),
    };
}

fn number(object: &Bound<PyAny>) -> PyResult<Operand> {
    static NUMPY_SCALAR: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    if let Ok(value) = object.cast::<PyFloat>() {
        Ok(Operand::Float(value.value()))
    } else if let Ok(value) = object.cast::<PyBool>() {
        Ok(Operand::Bool(value.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Operand::Int)
    } else if let Ok(value) = object.cast::<PyComplex>() {
        Ok(Operand::Complex(Complex::new(value.real(), value.imag())))
    } else if object.is_instance(NUMPY_SCALAR.import(object.py(), "numpy", "generic")?)? {
        let plain = object.call_method0("item")?;
        // A `longdouble` gives itself.
        if plain.get_type().is(object.get_type()) { Err(mismatch()) } else { number(&plain) }
    } else {
        Err(mismatch())
    }
}

impl Real {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}

impl Operand {
    /// A tensor's own dtype, or the default one for a number of its kind.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
            Self::Complex(_) => DType::C64,
        }
    }

    pub fn filled(self, shape: &[usize], dtype: DType, device: &Device) -> Tensor {
        let value = self.converted(dtype);
        with!(value => Tensor::full_as(shape, value, dtype, device))
    }

    /// To be written into a tensor of `dtype`. A number is left for the op to check.
    pub fn converted(self, dtype: DType) -> Self {
        if let Self::Tensor(tensor) = self { Self::Tensor(tensor.to_dtype(dtype)) } else { self }
    }

    /// As a tensor that promotes with `other` as it would itself, since only a tensor has methods.
    pub fn beside(self, op: &str, other: &Self) -> Result<Tensor> {
        let other = match (&self, other) {
            (Self::Tensor(tensor), _) => return Ok(tensor.clone()),
            (_, Self::Tensor(other)) => other,
            _ => return Err(type_error(format!("{op}: one of the operands must be a tensor"))),
        };
        let theirs = other.dtype();
        let dtype = match self {
            Self::Complex(_) if theirs.is_float() => theirs.to_complex(),
            // The result is still a half, but the number is not rounded first.
            _ if theirs.is_float() && theirs.size() == 2 && other.ndim() > 0 => DType::F32,
            _ if kind(theirs) >= kind(self.dtype()) => theirs,
            _ => self.dtype(),
        };
        Ok(self.filled(&[], dtype, other.device()))
    }
}

fn kind(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float()) + 2 * u8::from(dtype.is_complex())
}

//! Values to and from the host.

use std::any::Any;

use bytemuck::Pod;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tapegrad::{Complex, DType, Device, Element, Tensor, bf16, f16};

use crate::argument::{Sizes, arguments};
use crate::call::interruptibly;
use crate::failure::{Result, require, type_error, value_error};
use crate::output::Value;

/// The bytes of a dense array that NumPy has aligned.
pub struct HostBytes(PyBuffer<u8>);

arguments! {
    HostBytes: "object", |object| PyBuffer::get(object).map(HostBytes);
}

impl HostBytes {
    fn upload<T: Element + Pod>(&self, shape: &[usize], device: &Device) -> Result<Tensor> {
        require(self.0.is_c_contiguous(), "the array is not dense")?;
        if self.0.len_bytes() == 0 {
            return Ok(Tensor::from_slice::<T>(&[], shape, device));
        }
        // SAFETY: the exporter keeps these dense bytes alive and in place while `self.0` is. As with NumPy's own
        // functions, the user must not write to the array from another thread meanwhile.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.0.buf_ptr().cast::<u8>(), self.0.len_bytes())
        };
        let values =
            bytemuck::try_cast_slice(bytes).map_err(|error| value_error(error.to_string()))?;
        Ok(Tensor::from_slice::<T>(values, shape, device))
    }
}

/// Values that NumPy takes over without a copy. It keeps this object as the array's base.
#[pyclass(frozen, module = "tapegrad._core")]
pub struct HostArray {
    _values: Box<dyn Any + Send + Sync>,
    address: usize,
    bytes: usize,
}

impl HostArray {
    fn read<T: Element>(tensor: &Tensor) -> Result<Self> {
        let mut values = interruptibly(|| tensor.to_vec::<T>())?;
        let (address, bytes) = (values.as_mut_ptr().expose_provenance(), size_of_val(&values[..]));
        Ok(Self { _values: Box::new(values), address, bytes })
    }
}

#[pymethods]
impl HostArray {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (self.bytes,))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

/// Evaluates `$body` with `$element` as the type of the dtype's values, or for bools as `$bool`.
macro_rules! by_dtype {
    ($dtype:expr, bool as $bool:ty, $element:ident => $body:expr) => {
        by_dtype!($dtype, $element, $body, Bool $bool, U8 u8, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64,
            C64 Complex<f32>, C128 Complex<f64>)
    };
    ($dtype:expr, $element:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $element = $type;
                $body
            })*
            other => Err(type_error(format!("Python has no name for {other}"))),
        }
    };
}

functions! { PRIMITIVES:
    fn upload(bytes: HostBytes, shape: Sizes, dtype: DType, device: Device) -> Tensor {
        by_dtype!(dtype, bool as u8, T => bytes.upload::<T>(&shape.0, &device))?.to_dtype(dtype)
    }

    /// The row-major bytes, for `numpy.asarray`.
    fn download(input: Tensor) -> Value {
        Value::Array(by_dtype!(input.dtype(), bool as bool, T => HostArray::read::<T>(&input))?)
    }

    fn item(input: Tensor) -> Value {
        interruptibly(|| match input.dtype() {
            DType::Bool => input.item().map(Value::Bool),
            dtype if dtype.is_complex() => input.item().map(Value::Complex),
            dtype if dtype.is_float() => input.item().map(Value::Float),
            _ => input.item::<i64>().map(|value| Value::Int(value.into())),
        })?
    }

    /// The values as nested lists, or a fault in their place.
    fn display(input: Tensor) -> String { interruptibly(|| input.to_string()) }

    fn to_dtype(input: Tensor, dtype: DType) -> Tensor { input.to_dtype(dtype) }

    fn to_device(input: Tensor, device: Device) -> Tensor {
        interruptibly(|| input.to_device(&device))
    }
}

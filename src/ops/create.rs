//! Making tensors from numbers.

use super::Number;
use super::arguments::expect_countable;
use crate::ir::Scalar;
use crate::tensor::Array;
use crate::{DType, Device, Element, Tensor};

impl Tensor {
    /// A tensor of `values` in row-major order, with their dtype.
    #[track_caller]
    pub fn from_slice<T: Element>(
        values: &[T],
        shape: impl AsRef<[usize]>,
        device: &Device,
    ) -> Self {
        let (shape, len) = (shape.as_ref(), values.len());
        expect_countable("from_slice", shape);
        assert!(
            len == shape.iter().product::<usize>(),
            "from_slice: {len} values do not fill shape {shape:?}"
        );
        expect_supported("from_slice", T::DTYPE, device);
        Array::from_bytes(bytemuck::cast_slice(values), T::DTYPE, shape, device).into()
    }

    /// f32 zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self::filled("zeros", Scalar::Int(0), DType::F32, shape.as_ref(), device)
    }

    /// f32 ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self::filled("ones", Scalar::Int(1), DType::F32, shape.as_ref(), device)
    }

    /// `value` at every position: f32 for any float, i32 for any integer, or bool.
    #[track_caller]
    pub fn full<N: Number>(shape: impl AsRef<[usize]>, value: N, device: &Device) -> Self {
        Self::filled("full", value.scalar(), N::KIND.default_dtype(), shape.as_ref(), device)
    }

    /// Zeros with this tensor's shape, dtype and device.
    pub fn zeros_like(&self) -> Self {
        Self::constant(Scalar::Int(0), self.dtype(), self.shape(), self.device())
    }

    /// Ones with this tensor's shape, dtype and device.
    pub fn ones_like(&self) -> Self {
        Self::constant(Scalar::Int(1), self.dtype(), self.shape(), self.device())
    }

    #[track_caller]
    pub(super) fn filled(
        op: &str,
        value: Scalar,
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        expect_countable(op, shape);
        assert!(dtype.holds(value), "{op}: {dtype} cannot hold {}", value.to_f64());
        Self::constant(value, dtype, shape, device)
    }

    /// 0, 1, 2, … as i32, `len` of them.
    #[track_caller]
    pub(super) fn positions(op: &str, len: usize, device: &Device) -> Self {
        let Ok(end) = i32::try_from(len) else { panic!("{op}: i32 cannot number {len} positions") };
        Self::from_slice(&(0..end).collect::<Vec<_>>(), [len], device)
    }
}

#[track_caller]
pub(super) fn expect_supported(op: &str, dtype: DType, device: &Device) {
    assert!(
        device.supports(dtype),
        "{op}: {dtype} is for the CPU only, not {device}; \
         use f32 (a bare literal such as 1.0 is an f64)"
    );
}

//! Making tensors from numbers.

use super::checks::{expect_countable, expect_indexable};
use super::{Number, Operand, Shape};
use crate::ir::{Dims, Kind, Scalar};
use crate::tensor::{Array, Location};
use crate::warning::warn;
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
        let fills = len == shape.iter().product::<usize>();
        check_shape!(fills, "from_slice: {len} values do not fill shape {shape:?}");
        expect_supported("from_slice", T::DTYPE, device);
        Array::from_bytes(T::bytes_of(values), T::DTYPE, shape, device).into()
    }

    /// A vector of `indices` as i64, such as the examples of a batch or the ends of a graph's edges.
    #[track_caller]
    pub fn from_indices(indices: &[usize], device: &Device) -> Self {
        if let Some(index) = indices.iter().find(|&&index| i64::try_from(index).is_err()) {
            mistake!(Value, "from_indices: i64 cannot hold {index}");
        }
        let values = Vec::from_iter(indices.iter().map(|&index| index as i64));
        Self::from_slice(&values, [values.len()], device)
    }

    /// f32 zeros.
    #[track_caller]
    pub fn zeros<Form>(shape: impl Shape<Form>, device: &Device) -> Self {
        Self::filled("zeros", Scalar::Int(0), DType::F32, &shape.sizes(), device)
    }

    /// f32 ones.
    #[track_caller]
    pub fn ones<Form>(shape: impl Shape<Form>, device: &Device) -> Self {
        Self::filled("ones", Scalar::Int(1), DType::F32, &shape.sizes(), device)
    }

    /// Zeros of any dtype.
    #[track_caller]
    pub fn zeros_as<Form>(shape: impl Shape<Form>, dtype: DType, device: &Device) -> Self {
        Self::filled("zeros_as", Scalar::Int(0), dtype, &shape.sizes(), device)
    }

    /// Ones of any dtype.
    #[track_caller]
    pub fn ones_as<Form>(shape: impl Shape<Form>, dtype: DType, device: &Device) -> Self {
        Self::filled("ones_as", Scalar::Int(1), dtype, &shape.sizes(), device)
    }

    /// `value` at every position, rounded only to `dtype`. It may be a complex number, or a tensor of that dtype.
    #[track_caller]
    pub fn full_as<Form>(
        shape: impl Shape<Form>,
        value: impl Operand,
        dtype: DType,
        device: &Device,
    ) -> Self {
        const OP: &str = "full_as";
        let zeros = Self::filled(OP, Scalar::Int(0), dtype, &shape.sizes(), device);
        zeros.filling(OP, value).spread_over(OP, zeros.shape())
    }

    /// `value` at every position: f32 for any float, i64 for any integer, or bool. [`Tensor::full_as`] keeps
    /// the digits of an f64.
    #[track_caller]
    pub fn full<N: Number>(shape: impl AsRef<[usize]>, value: N, device: &Device) -> Self {
        let (value, dtype) = (value.scalar(), N::KIND.default_dtype());
        if value.to_f64() != 0.0 && value.cast(dtype).to_f64() == 0.0 {
            warn(format_args!(
                "full at {}: {value} is 0 in f32; full_as takes a dtype",
                Location::caller()
            ));
        }
        Self::filled("full", value, dtype, shape.as_ref(), device)
    }

    /// Zeros with this tensor's shape, dtype and device.
    pub fn zeros_like(&self) -> Self {
        self.zeros_of(self.shape()).derived_from(self)
    }

    /// Ones with this tensor's shape, dtype and device.
    pub fn ones_like(&self) -> Self {
        Self::constant(Scalar::Int(1), self.dtype(), self.shape(), self.device()).derived_from(self)
    }

    /// `value` at every position, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Number) -> Self {
        Self::filled("full_like", value.scalar(), self.dtype(), self.shape(), self.device())
            .derived_from(self)
    }

    /// From `start` up to `end`, which is left out, `step` apart: i64 for integers, f32 for floats.
    #[track_caller]
    pub fn arange<N: Number>(start: N, end: N, step: N, device: &Device) -> Self {
        Self::steps("arange", [start, end, step], N::KIND.default_dtype(), device)
    }

    /// [`Tensor::arange`] in `dtype`. f64 is computed in f64.
    #[track_caller]
    pub fn arange_as<N: Number>(start: N, end: N, step: N, dtype: DType, device: &Device) -> Self {
        const OP: &str = "arange_as";
        expect_supported(OP, dtype, device);
        let fits = dtype.kind() >= N::KIND.max(Kind::Int);
        check_dtype!(fits, "{OP}: {dtype} cannot hold steps of {}", step.scalar());
        Self::steps(OP, [start, end, step], dtype, device).to_dtype(dtype)
    }

    /// The values of `arange` that are to become `dtype`, as i64, f32 or f64.
    #[track_caller]
    fn steps<N: Number>(op: &str, range: [N; 3], dtype: DType, device: &Device) -> Self {
        // An f32 stands for its shortest decimal, or 0.3 would lie beyond three steps of 0.1.
        let [start, end, step] = range.map(|number| match number.scalar() {
            Scalar::Float(x) if size_of::<N>() == 4 => {
                (x as f32).to_string().parse().unwrap_or(x).into()
            }
            exact => exact,
        });
        let count = match [start, end, step] {
            _ if step.to_f64() == 0.0 => None,
            [Scalar::Int(start), Scalar::Int(end), Scalar::Int(step)] => {
                let span = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
                let span = u128::try_from(span).ok();
                let count = span.map(|span| span.div_ceil(step.unsigned_abs().into()));
                count.map(|count| count.try_into().unwrap_or(usize::MAX))
            }
            _ => {
                let steps = (end.to_f64() - start.to_f64()) / step.to_f64();
                (steps.is_finite() && steps >= 0.0).then_some(steps.ceil() as usize)
            }
        };
        let Some(count) = count else {
            mistake!(Value, "{op}: steps of {step} do not lead from {start} to {end}")
        };
        let steps = Self::positions(op, count, device).to_dtype(DType::I64);
        let last = start.to_f64() + count.saturating_sub(1) as f64 * step.to_f64();
        for value in [start, last.into()].into_iter().filter(|_| dtype.size() < 8) {
            check_value!(dtype.holds(value), "{op}: {dtype} cannot hold {value}");
        }
        if N::KIND == Kind::Float && dtype.to_real() == DType::F64 {
            return steps.to_dtype(DType::F64) * step.to_f64() + start.to_f64();
        }
        if N::KIND != Kind::Float {
            let [start, step] = [start, step].map(|x| Self::constant(x, DType::I64, &[], device));
            return steps * step + start;
        }
        // In fixed point, since f32 would lose the values near zero of a range that crosses it.
        const UNITS: f64 = (1u64 << 61) as f64;
        let largest = start.to_f64().abs().max(end.to_f64().abs()).max(f32::MIN_POSITIVE.into());
        check_value!(DType::F32.holds(largest.into()), "{op}: f32 cannot hold {largest:?}");
        let scale = largest.log2().floor().exp2();
        let in_units = |x: Scalar| (x.to_f64() / scale * UNITS).round() as i64;
        let values = (&steps * in_units(step) + in_units(start)) * UNITS.recip();
        steps.eq(0).where_(start.to_f64(), values * scale)
    }

    /// `count` evenly spaced f32 values, from `start` to `end` with both included.
    #[track_caller]
    pub fn linspace(start: f64, end: f64, count: usize, device: &Device) -> Self {
        Self::spaced("linspace", [start, end], count, DType::F32, device)
    }

    /// [`Tensor::linspace`] in a float or complex `dtype`. f64 is computed in f64.
    #[track_caller]
    pub fn linspace_as(start: f64, end: f64, count: usize, dtype: DType, device: &Device) -> Self {
        const OP: &str = "linspace_as";
        expect_supported(OP, dtype, device);
        check_dtype!(dtype.is_inexact(), "{OP}: needs a float dtype, not {dtype}");
        Self::spaced(OP, [start, end], count, dtype.to_real(), device).to_dtype(dtype)
    }

    /// In the register type of `dtype`.
    #[track_caller]
    fn spaced(
        op: &str,
        [start, end]: [f64; 2],
        count: usize,
        dtype: DType,
        device: &Device,
    ) -> Self {
        let last = count.saturating_sub(1);
        let step = if last == 0 { 0.0 } else { (end - start) / last as f64 };
        let number = |value: f64| Self::constant(value.into(), dtype.register(), &[], device);
        for (value, held_in) in [(start, dtype), (end, dtype), (step, dtype.register())] {
            let fits = value.is_finite() && held_in.holds(value.into());
            check_value!(fits, "{op}: {dtype} cannot step from {start:?} to {end:?}");
        }
        // Each half counts from its own end, so that both ends are exact.
        let positions = Self::positions(op, count, device);
        let from_start = number(start) + &positions * number(step);
        positions.le(last / 2).where_(from_start, number(end) + (&positions - last) * number(step))
    }

    /// The f32 identity matrix of the given size.
    #[track_caller]
    pub fn eye(size: usize, device: &Device) -> Self {
        Self::identity("eye", [size, size], DType::F32, device)
    }

    /// The identity matrix in any dtype.
    #[track_caller]
    pub fn eye_as(size: usize, dtype: DType, device: &Device) -> Self {
        Self::identity("eye_as", [size, size], dtype, device)
    }

    /// Ones on the main diagonal of a matrix, and zeros elsewhere.
    #[track_caller]
    pub(crate) fn identity(
        op: &str,
        [rows, columns]: [usize; 2],
        dtype: DType,
        device: &Device,
    ) -> Self {
        expect_supported(op, dtype, device);
        let positions = Self::positions(op, rows, device).unsqueeze(1);
        expect_countable(op, &[rows, columns]);
        positions.eq(Self::positions(op, columns, device)).to_dtype(dtype)
    }

    /// For each of these labels, `classes` i64 values along a new last axis: 1 at the label, else 0.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Self {
        const OP: &str = "one_hot";
        let labels = self.checked_indices(OP, classes).unsqueeze(-1);
        labels.eq(Self::positions(OP, classes, self.device())).to_dtype(DType::I64)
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
        expect_supported(op, dtype, device);
        check_value!(dtype.holds(value), "{op}: {dtype} cannot hold {value}");
        Self::constant(value, dtype, shape, device)
    }

    /// 0, 1, 2, … as i32, `len` of them.
    #[track_caller]
    pub(crate) fn positions(op: &str, len: usize, device: &Device) -> Self {
        expect_indexable(op, len);
        Array::positions(len as i32, device).into()
    }

    /// Each element's row-major i32 position over `axes`, with size one along the others.
    #[track_caller]
    pub(super) fn positions_over(&self, op: &str, axes: &[usize]) -> Self {
        let size = |axis| if axes.contains(&axis) { self.shape()[axis] } else { 1 };
        let shape: Dims = (0..self.ndim()).map(size).collect();
        Self::positions(op, self.terms(axes), self.device()).with_shape(&shape)
    }
}

#[track_caller]
pub(super) fn expect_float_dtype(op: &str, dtype: DType, device: &Device) {
    expect_supported(op, dtype, device);
    check_dtype!(dtype.is_float(), "{op}: needs a float dtype, not {dtype}");
}

#[track_caller]
pub(crate) fn expect_supported(op: &str, dtype: DType, device: &Device) {
    check_dtype!(
        device.supports(dtype),
        "{op}: {dtype} is for the CPU only, not {device}; \
         use f32 (a bare literal such as 1.0 is an f64)"
    );
}

//! The checks of arguments that ops share. Each panics at the user's line, and names the op.

use crate::autograd::REAL_ONLY;
use crate::ir::{broadcast_shapes, checked_count};
use crate::{DType, Tensor};

#[track_caller]
pub(crate) fn expect_countable(op: &str, shape: &[usize]) {
    let is_countable = checked_count(shape).is_some();
    check_shape!(is_countable, "{op}: shape {shape:?} has too many elements to address");
}

/// Kernels count positions along an axis in i32.
#[track_caller]
pub(super) fn expect_indexable(op: &str, size: usize) {
    let fits = i32::try_from(size).is_ok();
    check_shape!(fits, "{op}: cannot index {size} positions; the limit is 2³¹ − 1");
}

impl Tensor {
    #[track_caller]
    pub(crate) fn expect_float(&self, op: &str) {
        self.expect_real(op);
        self.expect_float_or_complex(op);
    }

    #[track_caller]
    pub(crate) fn expect_float_or_complex(&self, op: &str) {
        let dtype = self.dtype();
        check_dtype!(dtype.is_inexact(), "{op}: needs floats, not {dtype}; convert with to_dtype");
    }

    #[track_caller]
    pub(crate) fn expect_real(&self, op: &str) {
        check_dtype!(!self.dtype().is_complex(), "{op}: {REAL_ONLY}");
    }

    #[track_caller]
    pub(crate) fn expect_same_device(&self, op: &str, other: &Self) {
        let is_same = self.device() == other.device();
        check_device!(is_same, "{op}: the devices differ: {self:?} and {other:?}");
    }

    /// For ops that do not promote.
    #[track_caller]
    pub(crate) fn expect_same_dtype(&self, op: &str, other: &Self) {
        self.expect_same_device(op, other);
        let is_same = self.dtype() == other.dtype();
        check_dtype!(is_same, "{op}: the dtypes differ: {self:?} and {other:?}");
    }

    #[track_caller]
    pub(crate) fn expect_matching_floats(&self, op: &str, other: &Self) {
        self.expect_same_dtype(op, other);
        self.expect_float(op);
    }

    #[track_caller]
    pub(super) fn expect_numbers(&self, op: &str) {
        let is_bool = self.dtype() == DType::Bool;
        check_dtype!(!is_bool, "{op}: needs numbers, not bool; convert with to_dtype");
    }

    #[track_caller]
    pub(crate) fn expect_axes(&self, op: &str, fewest: usize) {
        let (fits, shape) = (self.ndim() >= fewest, self.shape());
        check_shape!(fits, "{op}: needs {fewest} or more axes, but the shape is {shape:?}");
    }

    /// These values, broadcast to `shape`. Spare leading axes of size one are dropped.
    #[track_caller]
    pub(crate) fn spread_over(&self, op: &str, shape: &[usize]) -> Self {
        let (spare, own) = self.shape().split_at(self.ndim().saturating_sub(shape.len()));
        let fits = spare.iter().all(|&size| size == 1)
            && broadcast_shapes(own, shape).is_some_and(|both| *both == *shape);
        check_shape!(fits, "{op}: shape {:?} does not broadcast to {shape:?}", self.shape());
        self.with_shape(own).expanded(shape)
    }
}

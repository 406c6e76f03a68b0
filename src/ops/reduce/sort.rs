//! Sorting, and searching what is sorted. Equal values keep their order, and NaN is the greatest.

use super::scan::powers_of_two_below;
use crate::ops::Integer;
use crate::ops::checks::expect_indexable;
use crate::{DType, Tensor};

impl Tensor {
    /// The values sorted along `axis`, and the i64 positions that they came from. It is stable, and
    /// NaN counts as the greatest.
    #[track_caller]
    pub fn sort(&self, axis: impl Integer, descending: bool) -> (Self, Self) {
        self.leading("sort", None, self.axis("sort", axis), descending)
    }

    /// The positions that [`Tensor::sort`] returns.
    #[track_caller]
    pub fn argsort(&self, axis: impl Integer, descending: bool) -> Self {
        let (axis, x) = (self.axis("argsort", axis), self.at_least_1d().detach());
        x.sorting_order("argsort", axis, descending).to_dtype(DType::I64).with_shape(self.shape())
    }

    /// The `k` largest or smallest values along `axis`, the most extreme first, and their positions.
    #[track_caller]
    pub fn topk(&self, k: usize, axis: impl Integer, largest: bool) -> (Self, Self) {
        self.leading("topk", Some(k), self.axis("topk", axis), largest)
    }

    /// For each of `values`, how many of this tensor's sorted last axis are less, or with `right`
    /// not greater, as i64. This tensor is a vector, or has the same earlier axes as `values`.
    #[track_caller]
    pub fn searchsorted(&self, values: &Self, right: bool) -> Self {
        const OP: &str = "searchsorted";
        self.expect_axes(OP, 1);
        self.expect_same_device(OP, values);
        self.expect_real(OP);
        values.expect_real(OP);
        let (axis, size) = (self.ndim() - 1, self.shape()[self.ndim() - 1]);
        let (own, others) = (self.shape(), values.shape());
        let fits = axis == 0 || others.len() == own.len() && others[..axis] == own[..axis];
        check_shape!(fits, "{OP}: shapes {own:?} and {others:?} differ before the last axis");
        expect_indexable(OP, size);
        let sought = if axis == 0 { values.reshape([values.numel()]) } else { values.clone() };
        let (sorted, seeks_nan) = (self.detach(), sought.isnan());
        // Bisection, in which `passed` is the last position that is known to go before.
        let mut passed = Self::constant((-1).into(), DType::I32, sought.shape(), self.device());
        for step in powers_of_two_below(size + 1).rev() {
            let probe = passed.clamp_max(size as i64 - 1 - step as i64) + step;
            let found = sorted.gathered(axis, &probe);
            let goes_before = match right {
                true => found.le(&sought) | &seeks_nan,
                false => !(found.ge(&sought) | found.isnan()),
            };
            passed = goes_before.where_(probe, passed);
        }
        (passed.to_dtype(DType::I64) + 1).with_shape(values.shape())
    }

    /// Whether each value occurs anywhere in `elements`. NaN occurs nowhere.
    #[track_caller]
    pub fn isin(&self, elements: &Self) -> Self {
        const OP: &str = "isin";
        self.expect_same_device(OP, elements);
        let dtype = self.dtype().promote(elements.dtype());
        let (x, elements) = (self.detach().to_dtype(dtype), elements.detach().to_dtype(dtype));
        x.expect_real(OP);
        let Some(last) = elements.numel().checked_sub(1) else { return x.zeros_like().ne(0) };
        let sorted = elements.flatten(0, -1).sort(0, false).0;
        let places = sorted.narrow(0, 0, last).searchsorted(&x, false).to_dtype(DType::I32);
        sorted.selected(0, &places).with_shape(x.shape()).eq(x)
    }

    #[track_caller]
    fn leading(
        &self,
        op: &'static str,
        k: Option<usize>,
        axis: usize,
        descending: bool,
    ) -> (Self, Self) {
        let x = self.at_least_1d();
        let k = k.unwrap_or(x.shape()[axis]);
        let (fits, shape) = (k <= x.shape()[axis], self.shape());
        check_value!(fits, "{op}: cannot take {k} from axis {axis} of shape {shape:?}");
        let order = x.detach().leading_order(op, axis, descending, k);
        let shape = if self.ndim() == 0 && k == 1 { &[] } else { order.shape() };
        (x.gathered(axis, &order).with_shape(shape), order.to_dtype(DType::I64).with_shape(shape))
    }
}

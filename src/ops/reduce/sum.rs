//! Sums and other plain reductions over any axes.

use crate::ir::{Dims, Moment, Reducer};
use crate::ops::Axes;
use crate::{DType, Tensor};

impl Tensor {
    /// The sum over `axes`. f16 and bf16 are summed in f32; integers and bools give i64.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Self {
        let axes = self.axes("sum", axes);
        self.total(&axes).without_axes(&axes)
    }

    /// [`Tensor::sum`], with `axes` kept at size one.
    #[track_caller]
    pub fn sum_keepdim(&self, axes: impl Axes) -> Self {
        self.total(&self.axes("sum", axes))
    }

    /// The mean over `axes`. Integers and bools give f32, so `a.eq(&b).mean(..)` is the share that agree.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Self {
        let axes = self.axes("mean", axes);
        self.average(&axes).without_axes(&axes)
    }

    /// [`Tensor::mean`], with `axes` kept at size one.
    #[track_caller]
    pub fn mean_keepdim(&self, axes: impl Axes) -> Self {
        self.average(&self.axes("mean", axes))
    }

    /// The product over `axes`. Integers and bools give i64.
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Self {
        let axes = self.axes("prod", axes);
        self.product(&axes).without_axes(&axes)
    }

    /// [`Tensor::prod`], with `axes` kept at size one.
    #[track_caller]
    pub fn prod_keepdim(&self, axes: impl Axes) -> Self {
        self.product(&self.axes("prod", axes))
    }

    /// Whether some value over `axes` is other than zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Self {
        let axes = self.axes("any", axes);
        self.truth(&axes, Reducer::Max).without_axes(&axes)
    }

    /// [`Tensor::any`], with `axes` kept at size one.
    #[track_caller]
    pub fn any_keepdim(&self, axes: impl Axes) -> Self {
        self.truth(&self.axes("any", axes), Reducer::Max)
    }

    /// Whether every value over `axes` is other than zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Self {
        let axes = self.axes("all", axes);
        self.truth(&axes, Reducer::Min).without_axes(&axes)
    }

    /// [`Tensor::all`], with `axes` kept at size one.
    #[track_caller]
    pub fn all_keepdim(&self, axes: impl Axes) -> Self {
        self.truth(&self.axes("all", axes), Reducer::Min)
    }

    #[track_caller]
    pub(in crate::ops) fn total(&self, axes: &[usize]) -> Self {
        self.summed_to(&self.reduced_shape(axes)).to_dtype(Reducer::Sum.result(self.dtype()))
    }

    #[track_caller]
    pub(in crate::ops) fn average(&self, axes: &[usize]) -> Self {
        self.widened().moment(Moment::mean(self.terms(axes)), axes).to_dtype(self.inexact_dtype())
    }

    #[track_caller]
    fn product(&self, axes: &[usize]) -> Self {
        self.merged_last(axes).row_products().with_shape(&self.reduced_shape(axes))
    }

    #[track_caller]
    fn truth(&self, axes: &[usize], reducer: Reducer) -> Self {
        self.to_dtype(DType::Bool).extreme(axes, reducer)
    }

    pub(crate) fn terms(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape()[axis]).product()
    }

    pub(super) fn reduced_shape(&self, axes: &[usize]) -> Dims {
        let mut shape = Dims::from_slice(self.shape());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        shape
    }

    #[track_caller]
    pub(in crate::ops) fn without_axes(&self, axes: &[usize]) -> Self {
        let kept = (0..self.ndim()).filter(|axis| !axes.contains(axis));
        self.with_shape(&kept.map(|axis| self.shape()[axis]).collect::<Dims>())
    }

    /// The other axes, and then `axes` as one.
    #[track_caller]
    pub(super) fn merged_last(&self, axes: &[usize]) -> Self {
        let kept = || (0..self.ndim()).filter(|axis| !axes.contains(axis));
        let shape: Dims = kept().map(|axis| self.shape()[axis]).chain([self.terms(axes)]).collect();
        self.permuted(kept().chain(axes.iter().copied()).collect()).with_shape(&shape)
    }
}

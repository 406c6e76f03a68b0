//! The greatest and the least values, and where they are.

use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, Reducer};
use crate::ops::Axes;
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

impl Tensor {
    /// The greatest value over `axes`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Self {
        let axes = self.axes("max", axes);
        self.attained("max", &axes, Reducer::Max).without_axes(&axes)
    }

    /// [`Tensor::max`], with `axes` kept at size one.
    #[track_caller]
    pub fn max_keepdim(&self, axes: impl Axes) -> Self {
        self.attained("max", &self.axes("max", axes), Reducer::Max)
    }

    /// The least value over `axes`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Self {
        let axes = self.axes("min", axes);
        self.attained("min", &axes, Reducer::Min).without_axes(&axes)
    }

    /// [`Tensor::min`], with `axes` kept at size one.
    #[track_caller]
    pub fn min_keepdim(&self, axes: impl Axes) -> Self {
        self.attained("min", &self.axes("min", axes), Reducer::Min)
    }

    /// The i64 position of the first greatest value, or of the first NaN. Several `axes` count as
    /// one, in row-major order.
    #[track_caller]
    pub fn argmax(&self, axes: impl Axes) -> Self {
        let axes = self.axes("argmax", axes);
        self.position_of("argmax", &axes, Reducer::Max).without_axes(&axes)
    }

    /// [`Tensor::argmax`], with `axes` kept at size one.
    #[track_caller]
    pub fn argmax_keepdim(&self, axes: impl Axes) -> Self {
        self.position_of("argmax", &self.axes("argmax", axes), Reducer::Max)
    }

    /// The i64 position of the first least value, or of the first NaN. Several `axes` count as one,
    /// in row-major order.
    #[track_caller]
    pub fn argmin(&self, axes: impl Axes) -> Self {
        let axes = self.axes("argmin", axes);
        self.position_of("argmin", &axes, Reducer::Min).without_axes(&axes)
    }

    /// [`Tensor::argmin`], with `axes` kept at size one.
    #[track_caller]
    pub fn argmin_keepdim(&self, axes: impl Axes) -> Self {
        self.position_of("argmin", &self.axes("argmin", axes), Reducer::Min)
    }

    /// An extreme that is one of the values, so there must be some.
    #[track_caller]
    pub(super) fn attained(&self, op: &str, axes: &[usize], reducer: Reducer) -> Self {
        let (terms, shape) = (self.terms(axes), self.shape());
        check_shape!(terms > 0, "{op}: axes {axes:?} of shape {shape:?} hold no values");
        self.extreme(axes, reducer)
    }

    #[track_caller]
    pub(in crate::ops) fn extreme(&self, axes: &[usize], reducer: Reducer) -> Self {
        apply(Extreme { reducer, axes: axes.into(), ties_share: true }, &[self])
    }

    /// The greatest value over `axes`, which are removed. The first of a tie gets all the gradient.
    #[track_caller]
    pub(in crate::ops) fn first_max(&self, axes: &[usize]) -> Self {
        apply(Extreme { reducer: Reducer::Max, axes: axes.into(), ties_share: false }, &[self])
            .without_axes(axes)
    }

    #[track_caller]
    fn position_of(&self, op: &'static str, axes: &[usize], reducer: Reducer) -> Self {
        let (x, _site) = (self.detach(), Site::of(op).enter());
        if x.dtype().size() > 4 {
            return x.first_at(op, axes, &x.attained(op, axes, reducer)).to_dtype(DType::I64);
        }
        // One maximum finds both: the value decides the high word, and the earlier position the low one.
        let last = i32::MAX;
        let keys =
            x.extremity(op, reducer) + (last - x.positions_over(op, axes)).to_dtype(DType::I64);
        (last - keys.attained(op, axes, Reducer::Max).to_dtype(DType::I32)).to_dtype(DType::I64)
    }

    /// The first i32 position over `axes` that holds `extreme`.
    #[track_caller]
    fn first_at(&self, op: &str, axes: &[usize], extreme: &Self) -> Self {
        let attains = self.eq(extreme) | self.isnan();
        attains.where_(self.positions_over(op, axes), self.terms(axes)).extreme(axes, Reducer::Min)
    }
}

struct Extreme {
    reducer: Reducer,
    axes: Dims,
    ties_share: bool,
}

impl Extreme {
    /// Each element's share of the result, which is 0 unless it attains it.
    fn shares(&self, saved: &Saved) -> Tensor {
        let (x, extreme, op) = (saved.input(0), saved.output(), self.name());
        if !self.ties_share {
            return x.positions_over(op, &self.axes).eq(x.first_at(op, &self.axes, extreme));
        }
        let attains = x.eq(extreme).to_dtype(x.dtype().register());
        (&attains / attains.total(&self.axes)).to_dtype(x.dtype())
    }
}

impl Primitive for Extreme {
    fn name(&self) -> &'static str {
        if self.reducer == Reducer::Max { "max" } else { "min" }
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].reduce(self.reducer, &self.axes)
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::input(0).and(Saves::OUTPUT)
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad * self.shares(saved)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        (tangent * self.shares(saved)).total(&self.axes)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let axes = self.axes.iter().map(|axis| axis + 1).collect();
        apply(Self { axes, ..*self }, &[inputs[0].value])
    }
}

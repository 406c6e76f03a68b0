//! Reductions over any axes.

use super::{Axes, Integer};
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, Reducer};
use crate::tensor::Array;

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident, $keepdim:ident => $fold:ident($($argument:expr)?);)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, axes: impl Axes) -> Self {
                let axes = self.axes(stringify!($name), axes);
                self.$fold(&axes $(, $argument)?).without_axes(&axes)
            }

            #[doc = concat!("[`Tensor::", stringify!($name), "`], with `axes` kept at size one.")]
            #[track_caller]
            pub fn $keepdim(&self, axes: impl Axes) -> Self {
                self.$fold(&self.axes(stringify!($name), axes) $(, $argument)?)
            }
        )*}
    };
}

reductions! {
    /// The sum over `axes`. Integers and bools are summed as i32, which wraps around.
    sum, sum_keepdim => total();
    /// The mean over `axes`, of floats.
    mean, mean_keepdim => average();
    /// The greatest value over `axes`, or NaN if there is one. Ties share the gradient.
    max, max_keepdim => extreme(Reducer::Max);
    /// The least value over `axes`, or NaN if there is one. Ties share the gradient.
    min, min_keepdim => extreme(Reducer::Min);
}

impl Tensor {
    /// The position along `axis` of the first greatest value, or of the first NaN, as i32.
    #[track_caller]
    pub fn argmax(&self, axis: impl Integer) -> Self {
        self.position_of(Reducer::Max, "argmax", axis)
    }

    /// The position along `axis` of the first least value, or of the first NaN, as i32.
    #[track_caller]
    pub fn argmin(&self, axis: impl Integer) -> Self {
        self.position_of(Reducer::Min, "argmin", axis)
    }

    #[track_caller]
    fn total(&self, axes: &[usize]) -> Self {
        let mut shape = Dims::from_slice(self.shape());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        self.to_dtype(self.dtype().register()).summed_to(&shape)
    }

    #[track_caller]
    fn average(&self, axes: &[usize]) -> Self {
        self.expect_float("mean");
        self.total(axes) / self.terms(axes)
    }

    #[track_caller]
    fn extreme(&self, axes: &[usize], reducer: Reducer) -> Self {
        let op = Extreme { reducer, axes: axes.into() };
        self.expect_terms(op.name(), axes);
        apply(op, &[&self.to_dtype(self.dtype().register())]).to_dtype(self.dtype())
    }

    #[track_caller]
    fn position_of(&self, reducer: Reducer, op: &str, axis: impl Integer) -> Self {
        let (x, axes) = (self.detach(), self.axes(op, axis.signed()));
        self.expect_terms(op, &axes);
        let len = self.terms(&axes);
        let along_axis: Dims =
            (0..x.ndim()).map(|axis| if axes.contains(&axis) { len } else { 1 }).collect();
        let positions = Self::positions(op, len, x.device()).with_shape(&along_axis);
        let is_extreme = x.eq(x.extreme(&axes, reducer)) + x.ne(&x);
        is_extreme.where_(positions, len).min(&axes[..])
    }

    fn terms(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape()[axis]).product()
    }

    #[track_caller]
    fn expect_terms(&self, op: &str, axes: &[usize]) {
        assert!(
            self.terms(axes) > 0,
            "{op}: axes {axes:?} of shape {:?} hold no values",
            self.shape()
        );
    }

    #[track_caller]
    fn without_axes(&self, axes: &[usize]) -> Self {
        let kept = (0..self.ndim()).filter(|axis| !axes.contains(axis));
        self.with_shape(&kept.map(|axis| self.shape()[axis]).collect::<Dims>())
    }
}

struct Extreme {
    reducer: Reducer,
    axes: Dims,
}

impl Extreme {
    /// Each element's share of the result: equal among those that attain it, and 0 elsewhere.
    fn shares(&self, saved: &Saved) -> Tensor {
        let attains = saved.input(0).eq(saved.output()).to_dtype(saved.output().dtype());
        &attains / attains.total(&self.axes)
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
        inputs[0]
            .value
            .extreme(&self.axes.iter().map(|axis| axis + 1).collect::<Dims>(), self.reducer)
    }
}

//! Running extremes, running sums of exponentials, and the differences between neighbours.

use super::associative::linear_recurrence;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::Reducer;
use crate::ops::Integer;
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

impl Tensor {
    /// The greatest value up to each position of `axis`, and the i64 position of the last that equals it. NaN is the
    /// greatest.
    #[track_caller]
    pub fn cummax(&self, axis: impl Integer) -> (Self, Self) {
        self.running("cummax", Reducer::Max, self.axis("cummax", axis))
    }

    /// [`Tensor::cummax`] for the least value. NaN is the least here.
    #[track_caller]
    pub fn cummin(&self, axis: impl Integer) -> (Self, Self) {
        self.running("cummin", Reducer::Min, self.axis("cummin", axis))
    }

    /// `log(cumsum(exp(x)))` along `axis`, without overflow. A value of −∞ has a gradient of 0.
    #[track_caller]
    pub fn logcumsumexp(&self, axis: impl Integer) -> Self {
        self.expect_real("logcumsumexp");
        let running = LogCumsumExp(self.axis("logcumsumexp", axis));
        apply(running, &[&self.widened().at_least_1d()])
            .with_shape(self.shape())
            .to_dtype(self.inexact_dtype())
    }

    /// Each value less the one before it along `axis`, `n` times over. For bools it is whether they differ.
    #[track_caller]
    pub fn diff(&self, n: usize, axis: impl Integer) -> Self {
        let (axis, mut x) = (self.existing_axis("diff", axis), self.unchanged());
        for len in (0..self.shape()[axis]).rev().take(n) {
            let (earlier, later) = (x.narrow(axis, 0, len), x.narrow(axis, 1, len));
            x = if x.dtype() == DType::Bool { later ^ earlier } else { later - earlier };
        }
        x
    }

    #[track_caller]
    fn running(&self, op: &'static str, reducer: Reducer, axis: usize) -> (Self, Self) {
        let _site = Site::of(op).enter();
        self.expect_real(op);
        let x = self.at_least_1d();
        let attains = x.eq(x.running_extreme(op, reducer, axis)) | x.isnan();
        let positions = attains.where_(x.positions_over(op, &[axis]), 0).running_extreme(
            op,
            Reducer::Max,
            axis,
        );
        (
            x.gathered(axis, &positions).with_shape(self.shape()),
            positions.long().with_shape(self.shape()),
        )
    }
}

struct LogCumsumExp(usize);

impl LogCumsumExp {
    /// Each value's share of its own total, and each total's share of the next. None is over 1, so nothing overflows.
    fn shares(&self, saved: &Saved) -> [Tensor; 2] {
        let (x, totals) = (saved.input(0), saved.output());
        let is_empty = totals.eq(f64::NEG_INFINITY);
        let share = |part: &Tensor| {
            is_empty.where_(f64::NEG_INFINITY, part - is_empty.where_(0, totals)).exp()
        };
        // The first position has no total before it, and gets that of the last in vain.
        let is_first = totals.positions_over(self.name(), &[self.0]).eq(0);
        [share(x), share(&is_first.where_(f64::NEG_INFINITY, totals.roll(1, self.0)))]
    }
}

impl Primitive for LogCumsumExp {
    fn name(&self) -> &'static str {
        "logcumsumexp"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].scan(Reducer::LogSumExp, self.0)
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::EVERYTHING
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let (axis, [own, carried]) = (self.0, self.shares(saved));
        own * linear_recurrence(&carried.roll(-1, axis).flip(axis), &grad.flip(axis), axis)
            .flip(axis)
    }

    fn jvp(&self, _: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let [own, carried] = self.shares(saved);
        linear_recurrence(&carried, &(own * tangent), self.0)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.logcumsumexp(self.0 + 1)
    }
}

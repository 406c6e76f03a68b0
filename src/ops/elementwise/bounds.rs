//! Keeping values within bounds.

use super::primitive::{A, B, Partial, elementwise};
use crate::Tensor;
use crate::autograd::Saves;
use crate::ir::{Func, Kind};
use crate::ops::Operand;

const BOTH: Saves = A.and(B);

/// An operand's part of `g`: all where it is chosen, half where the two tie, and otherwise none.
fn split_gradient(g: &Tensor, loses: &Tensor, ties: &Tensor) -> Tensor {
    loses.where_(0, ties.where_(g * 0.5, g))
}

const IF_A_IS_GREATER: Partial =
    Partial(BOTH, |g, v| split_gradient(g, &v.input(0).lt(v.input(1)), &v.input(0).eq(v.input(1))));
const IF_A_IS_LESS: Partial =
    Partial(BOTH, |g, v| split_gradient(g, &v.input(0).gt(v.input(1)), &v.input(0).eq(v.input(1))));

impl Tensor {
    /// The greater of each pair, or NaN if either is. A tie shares the gradient.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("maximum", other, Kind::Bool);
        elementwise(Func::Maximum, [&a, &b], [IF_A_IS_GREATER, IF_A_IS_LESS])
    }

    /// The lesser of each pair, or NaN if either is. A tie shares the gradient.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Self {
        let [a, b] = self.paired("minimum", other, Kind::Bool);
        elementwise(Func::Minimum, [&a, &b], [IF_A_IS_LESS, IF_A_IS_GREATER])
    }

    /// Each value raised to `min`, and then lowered to `max`. One on a bound keeps its gradient.
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Self {
        self.at_least("clamp", min).at_most("clamp", max)
    }

    /// [`Tensor::clamp`] without an upper bound.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Self {
        self.at_least("clamp_min", min)
    }

    /// [`Tensor::clamp`] without a lower bound.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Self {
        self.at_most("clamp_max", max)
    }

    /// Replaces NaN, ∞ and -∞. `None` stands for the dtype's finite value that is nearest.
    #[track_caller]
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Self {
        const OP: &str = "nan_to_num";
        self.expect_real("nan_to_num");
        if !self.dtype().is_float() {
            return self.unchanged();
        }
        let (_, largest) = self.dtype().epsilon_and_largest();
        let high = self.filling(OP, posinf.unwrap_or(largest));
        let low = self.filling(OP, neginf.unwrap_or(-largest));
        let stand_in = self.isnan().where_(self.filling(OP, nan), self.gt(0).where_(high, low));
        self.isfinite().where_(self, stand_in)
    }

    #[track_caller]
    fn at_least(&self, op: &str, min: impl Operand) -> Self {
        let [x, min] = self.paired(op, min, Kind::Bool);
        let inside = Partial(BOTH, |g, v| v.input(0).ge(v.input(1)).where_(g, 0));
        let outside = Partial(BOTH, |g, v| v.input(0).lt(v.input(1)).where_(g, 0));
        elementwise(Func::Maximum, [&x, &min], [inside, outside])
    }

    #[track_caller]
    fn at_most(&self, op: &str, max: impl Operand) -> Self {
        let [x, max] = self.paired(op, max, Kind::Bool);
        let inside = Partial(BOTH, |g, v| v.input(0).le(v.input(1)).where_(g, 0));
        let outside = Partial(BOTH, |g, v| v.input(0).gt(v.input(1)).where_(g, 0));
        elementwise(Func::Minimum, [&x, &max], [inside, outside])
    }
}

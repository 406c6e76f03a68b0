//! The draws that distributions are made of. Each has the shape and dtype of a tensor of f32 or f64, and differs
//! between the examples of a `vmap` that this tensor derives from.

use std::f64::consts::LN_2;

use super::elementwise::log_quantile_derivative;
use super::elementwise::primitive::{B, FLAT, OUTPUT, Partial, elementwise};
use crate::ir::{Distribution, Func};
use crate::ops::Integer;
use crate::ops::autocast::precise_dtype;
use crate::{Generator, Tensor};

impl Tensor {
    /// A softmax along `axis` of these logits plus Gumbel noise, over the temperature `tau`. If it is `hard`, its values
    /// are one-hot at the greatest, and its gradient is still the softmax's.
    #[track_caller]
    pub fn gumbel_softmax(
        &self,
        tau: f64,
        hard: bool,
        axis: impl Integer,
        rng: &Generator,
    ) -> Self {
        const OP: &str = "gumbel_softmax";
        self.expect_float(OP);
        check_value!(tau > 0.0, "{OP}: tau must be positive, but is {tau}");
        let (axis, logits) = (self.existing_axis(OP, axis), self.widened());
        let mut draw = ((&logits - logits.exponential_draw(OP, rng).log()) / tau).softmax(axis);
        if hard && self.numel() > 0 {
            let is_chosen = draw.positions_over(OP, &[axis]).eq(draw.argmax_keepdim(axis));
            draw = &draw - draw.detach() + is_chosen;
        }
        draw.to_dtype(precise_dtype(self.dtype()))
    }

    #[track_caller]
    fn random_bits(&self, op: &str, rng: &Generator) -> Self {
        rng.draw_beside(op, Distribution::Integers, self.shape(), self)
    }

    /// Fair bools, and values that are uniform between 0 and 1. Those keep all their digits near 0, and are never 0.
    #[track_caller]
    pub(crate) fn coin_and_fine_uniform(&self, op: &str, rng: &Generator) -> (Self, Self) {
        let bits = self.random_bits(op, rng);
        ((&bits & 1).ne(0), (bits | 1).to_dtype(self.dtype()) * (i64::MAX as f64).recip())
    }

    /// Of rate 1. It is positive and finite, and as fine in both tails as its dtype allows.
    #[track_caller]
    pub(crate) fn exponential_draw(&self, op: &str, rng: &Generator) -> Self {
        let (is_over_median, uniform) = self.coin_and_fine_uniform(op, rng);
        is_over_median.where_(LN_2 - uniform.log(), -(&uniform * -0.5).log1p())
    }

    /// The logarithms of gamma variates of these shapes, whose derivatives keep each one's quantile fixed.
    #[track_caller]
    pub(crate) fn log_gamma_draw(&self, op: &str, rng: &Generator) -> Self {
        let by_shape =
            Partial(B.and(OUTPUT), |g, v| g * log_quantile_derivative(v.input(1), v.output()));
        elementwise(Func::LogGammaDraw, [&self.random_bits(op, rng), self], [FLAT, by_shape])
    }

    /// Counts at these rates.
    #[track_caller]
    pub(crate) fn poisson_draw(&self, op: &str, rng: &Generator) -> Self {
        elementwise(Func::PoissonDraw, [&self.random_bits(op, rng), &self.detach()], [FLAT; 2])
    }
}

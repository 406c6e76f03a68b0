//! The normal distribution function and the error function: their tails, and their inverses.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::primitive::{A, OUTPUT, Partial, elementwise, formula};
use crate::ir::{Expr, Func};
use crate::{DType, Tensor};

/// The normal density at zero.
const PEAK: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

impl Tensor {
    /// The inverse of [`Tensor::erf`].
    #[track_caller]
    pub fn erfinv(&self) -> Self {
        let derivative = Partial(OUTPUT, |g, v| g * v.output().square().exp() / FRAC_2_SQRT_PI);
        self.of_widened(Func::Erfinv, derivative)
    }

    /// `exp(x²) · erfc(x)`, which does not underflow.
    #[track_caller]
    pub fn erfcx(&self) -> Self {
        let derivative =
            Partial(A.and(OUTPUT), |g, v| g * erfcx_derivative(v.input(0), v.output()));
        self.of_widened(Func::Erfcx, derivative)
    }

    /// The standard normal distribution function, accurate where it is small.
    #[track_caller]
    pub fn ndtr(&self) -> Self {
        self.expect_real("ndtr");
        ((self.widened() * -FRAC_1_SQRT_2).erfc() * 0.5).to_dtype(self.inexact_dtype())
    }

    /// The inverse of [`Tensor::ndtr`].
    #[track_caller]
    pub fn ndtri(&self) -> Self {
        let derivative = Partial(OUTPUT, |g, v| g * (v.output().square() * 0.5).exp() / PEAK);
        self.of_widened(Func::Ndtri, derivative)
    }

    /// The logarithm of [`Tensor::ndtr`], accurate in both tails.
    #[track_caller]
    pub fn log_ndtr(&self) -> Self {
        fn body([x]: [Expr; 1]) -> Expr {
            let (half, z) = (x.literal(0.5), x.apply(Func::Abs) * x.literal(FRAC_1_SQRT_2));
            let (scaled, exponent) = (half * z.apply(Func::Erfcx), -half * x * x);
            let above = (-scaled * exponent.apply(Func::Exp)).apply(Func::Log1p);
            x.is(Func::Lt, 0).select(scaled.apply(Func::Log) + exponent, above)
        }
        self.expect_real("log_ndtr");
        let derivative = Partial(A, |g, v| g * density_over_ndtr(v.input(0)));
        formula("log_ndtr", [&self.widened()], body, [derivative]).to_dtype(self.inexact_dtype())
    }

    /// For a function whose derivative would magnify the rounding of a half.
    #[track_caller]
    fn of_widened(&self, func: Func, derivative: Partial) -> Self {
        elementwise(func, [&self.widened()], [derivative]).to_dtype(self.inexact_dtype())
    }
}

/// 2x · erfcx(x) − 2 / √π. That cancels for a large x, where its asymptotic series takes over.
fn erfcx_derivative(x: &Tensor, erfcx: &Tensor) -> Tensor {
    let far_from = if x.dtype() == DType::F64 { 25 } else { 6 };
    let q = x.clamp_min(far_from).reciprocal().square() * 0.5;
    let series = [11, 9, 7, 5, 3].into_iter().fold(q.ones_like(), |sum, odd| 1 - sum * &q * odd);
    x.gt(far_from).where_(series * q * -FRAC_2_SQRT_PI, x * erfcx * 2 - FRAC_2_SQRT_PI)
}

fn density_over_ndtr(x: &Tensor) -> Tensor {
    let is_below = x.lt(0);
    let (below, above) = (is_below.where_(x, 0), is_below.where_(0, x));
    is_below.where_(
        2.0 * PEAK / (below * -FRAC_1_SQRT_2).erfcx(),
        PEAK * (above.square() * -0.5).exp() / above.ndtr(),
    )
}

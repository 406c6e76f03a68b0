//! The error and gamma functions.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::primitive::{A, B, FLAT, Partial, elementwise};
use crate::Tensor;
use crate::ir::Func;

/// Beyond this, the terms of the Euler–Maclaurin formula no longer fall fast enough.
const MAX_POLYGAMMA_ORDER: usize = 16;

impl Tensor {
    /// The error function.
    #[track_caller]
    pub fn erf(&self) -> Self {
        self.inexact_function(Func::Erf, Partial(A, |g, v| g * erf_derivative(v.input(0))))
    }

    /// `1 - erf(x)`, accurate where that is small.
    #[track_caller]
    pub fn erfc(&self) -> Self {
        self.inexact_function(Func::Erfc, Partial(A, |g, v| -g * erf_derivative(v.input(0))))
    }

    /// The logarithm of the magnitude of the gamma function.
    #[track_caller]
    pub fn lgamma(&self) -> Self {
        self.inexact_function(Func::Lgamma, Partial(A, |g, v| g * v.input(0).digamma()))
    }

    /// The derivative of [`Tensor::lgamma`].
    #[track_caller]
    pub fn digamma(&self) -> Self {
        self.expect_real("digamma");
        let x = self.to_dtype(self.inexact_dtype());
        polygamma(&x.filling("digamma", 0), &x)
    }

    /// The derivative of [`Tensor::digamma`] of order `n`, up to 16.
    #[track_caller]
    pub fn polygamma(&self, n: usize) -> Self {
        const OP: &str = "polygamma";
        self.expect_real(OP);
        check_value!(
            n <= MAX_POLYGAMMA_ORDER,
            "{OP}: n must be at most {MAX_POLYGAMMA_ORDER}, but is {n}"
        );
        let x = self.to_dtype(self.inexact_dtype());
        polygamma(&x.filling(OP, n), &x)
    }
}

fn erf_derivative(x: &Tensor) -> Tensor {
    ((-x.widened().square()).exp() * FRAC_2_SQRT_PI).to_dtype(x.dtype())
}

/// The derivative of digamma of the given order.
#[track_caller]
fn polygamma(order: &Tensor, x: &Tensor) -> Tensor {
    let next = Partial(A.and(B), |g, v| g * polygamma(&(v.input(0) + 1), v.input(1)));
    elementwise(Func::Polygamma, [order, x], [FLAT, next])
}

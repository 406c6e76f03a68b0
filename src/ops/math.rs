//! Functions of real numbers. Integers and bools become f32 first.

use super::Operand;
use super::elementwise::{A, B, OUTPUT, Partial, elementwise};
use crate::Tensor;
use crate::ir::{Func, Kind};

impl Tensor {
    /// e to the power of each element.
    #[track_caller]
    pub fn exp(&self) -> Self {
        self.real_function(Func::Exp, Partial(OUTPUT, |g, v| g * v.output()))
    }

    /// `exp(x) - 1`, accurate near 0.
    #[track_caller]
    pub fn expm1(&self) -> Self {
        self.real_function(Func::Expm1, Partial(A, |g, v| g * v.input(0).exp()))
    }

    /// The natural logarithm.
    #[track_caller]
    pub fn log(&self) -> Self {
        self.real_function(Func::Log, Partial(A, |g, v| g / v.input(0)))
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(&self) -> Self {
        self.real_function(Func::Sqrt, Partial(OUTPUT, |g, v| g / (2.0 * v.output())))
    }

    /// The reciprocal of the square root.
    #[track_caller]
    pub fn rsqrt(&self) -> Self {
        self.real_function(
            Func::Rsqrt,
            Partial(OUTPUT, |g, v| -0.5 * g * v.output() * v.output().square()),
        )
    }

    /// The sine, in radians.
    #[track_caller]
    pub fn sin(&self) -> Self {
        self.real_function(Func::Sin, Partial(A, |g, v| g * v.input(0).cos()))
    }

    /// The cosine, in radians.
    #[track_caller]
    pub fn cos(&self) -> Self {
        self.real_function(Func::Cos, Partial(A, |g, v| -g * v.input(0).sin()))
    }

    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Self {
        self.real_function(Func::Tanh, Partial(OUTPUT, |g, v| g * (1.0 - v.output().square())))
    }

    /// Each element to the power of `exponent`. At least one of the two must be a float.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        let [base, exponent] = self.paired("pow", exponent, Kind::Bool);
        base.expect_float("pow");
        // Where the formulas would give 0 · ∞, the derivative is 0. The arguments, not the results,
        // are replaced, so that higher derivatives meet no infinity either.
        let by_base = Partial(A.and(B), |g, v| {
            let (base, exponent) = (v.input(0), v.input(1));
            let both_vanish = base.eq(0) * exponent.eq(0);
            g * exponent * both_vanish.where_(1, base).pow(exponent - 1)
        });
        let by_exponent = Partial(A.and(B).and(OUTPUT), |g, v| {
            let is_flat = v.input(0).eq(0) * v.input(1).ge(0);
            g * v.output() * is_flat.where_(1, v.input(0)).log()
        });
        elementwise(Func::Pow, [&base, &exponent], [by_base, by_exponent])
    }

    #[track_caller]
    pub(super) fn real_function(&self, func: Func, derivative: Partial) -> Self {
        elementwise(func, [&self.floating()], [derivative])
    }
}

//! The circular and hyperbolic functions, and their inverses. Angles are in radians.

use std::f64::consts::PI;

use super::backward::tanh_backward;
use super::primitive::{A, B, OUTPUT, Partial, composition, elementwise};
use crate::Tensor;
use crate::autograd::Saved;
use crate::ir::{Func, Kind};
use crate::ops::Operand;

impl Tensor {
    /// The sine.
    #[track_caller]
    pub fn sin(&self) -> Self {
        self.inexact_function(Func::Sin, Partial(A, |g, v| g * v.input(0).cos()))
    }

    /// The cosine.
    #[track_caller]
    pub fn cos(&self) -> Self {
        self.inexact_function(Func::Cos, Partial(A, |g, v| -g * v.input(0).sin()))
    }

    /// The tangent.
    #[track_caller]
    pub fn tan(&self) -> Self {
        self.inexact_function(Func::Tan, Partial(OUTPUT, |g, v| g * (1 + v.output().square())))
    }

    /// `sin(πx) / (πx)`, and 1 at zero.
    #[track_caller]
    pub fn sinc(&self) -> Self {
        self.expect_real("sinc");
        let derivative = Partial(A, |g, v| g * sinc_derivative(v.input(0)));
        let value = |[x]: &[Self; 1]| {
            let is_tiny = x.abs().lt(1e-9);
            is_tiny.where_(1, (half_turns(x, Self::sin) / PI).div_unless(x, &is_tiny))
        };
        composition("sinc", [&self.widened()], value, [derivative]).to_dtype(self.inexact_dtype())
    }

    /// The inverse sine.
    #[track_caller]
    pub fn asin(&self) -> Self {
        self.inexact_function(Func::Asin, Partial(A, |g, v| g * asin_derivative(v.input(0))))
    }

    /// The inverse cosine.
    #[track_caller]
    pub fn acos(&self) -> Self {
        self.inexact_function(Func::Acos, Partial(A, |g, v| -g * asin_derivative(v.input(0))))
    }

    /// The inverse tangent.
    #[track_caller]
    pub fn atan(&self) -> Self {
        self.inexact_function(Func::Atan, Partial(A, |g, v| g / (1 + v.input(0).square())))
    }

    /// The angle of the point (`x`, `self`), from -π to π. Its gradient at the origin is 0.
    #[track_caller]
    pub fn atan2(&self, x: impl Operand) -> Self {
        let ([y, x], dtype) = self.paired_unrounded("atan2", x, Kind::Float);
        let by_y = Partial(A.and(B), |g, v| g * over_squared_radius(1, v));
        let by_x = Partial(A.and(B), |g, v| -g * over_squared_radius(0, v));
        elementwise(Func::Atan2, [&y, &x], [by_y, by_x]).to_dtype(dtype)
    }

    /// The hyperbolic sine.
    #[track_caller]
    pub fn sinh(&self) -> Self {
        self.inexact_function(Func::Sinh, Partial(A, |g, v| g * v.input(0).cosh()))
    }

    /// The hyperbolic cosine.
    #[track_caller]
    pub fn cosh(&self) -> Self {
        self.inexact_function(Func::Cosh, Partial(A, |g, v| g * v.input(0).sinh()))
    }

    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Self {
        self.inexact_function(Func::Tanh, Partial(OUTPUT, |g, v| tanh_backward(g, v.output())))
    }

    /// The inverse hyperbolic sine.
    #[track_caller]
    pub fn asinh(&self) -> Self {
        let derivative = Partial(A, |g, v| {
            if g.dtype().is_complex() {
                return g * asin_derivative(&Tensor::from_parts(
                    &-v.input(0).imag(),
                    &v.input(0).real(),
                ));
            }
            let ([x, one], unit) = in_range([v.input(0), &v.input(0).ones_like()]);
            g * ((x.square() + one.square()).rsqrt() / unit).to_dtype(g.dtype())
        });
        self.inexact_function(Func::Asinh, derivative)
    }

    /// The inverse hyperbolic cosine.
    #[track_caller]
    pub fn acosh(&self) -> Self {
        // It only subtracts, for the reason that `asin_derivative` gives.
        let derivative =
            Partial(A, |g, v| g * (v.input(0) - 1).rsqrt() * (v.input(0) - -1).rsqrt());
        self.inexact_function(Func::Acosh, derivative)
    }

    /// The inverse hyperbolic tangent.
    #[track_caller]
    pub fn atanh(&self) -> Self {
        self.inexact_function(Func::Atanh, Partial(A, |g, v| g / one_less_square(v.input(0))))
    }
}

/// 1 − x², factored so that it stays accurate near ±1.
fn one_less_square(x: &Tensor) -> Tensor {
    (1 - x) * (1 + x)
}

/// 1 / √(1 − x²). For complex values it only subtracts, which keeps the sign of an imaginary zero, and so the side
/// of the branch cut.
fn asin_derivative(x: &Tensor) -> Tensor {
    if x.dtype().is_complex() {
        (-(x - 1)).rsqrt() * (x - -1).rsqrt()
    } else {
        one_less_square(x).rsqrt()
    }
}

/// A point's coordinates, widened and divided by the larger so that their squares stay in range, and
/// that scale. It cancels out, so it counts as a constant.
fn in_range(point: [&Tensor; 2]) -> ([Tensor; 2], Tensor) {
    let [a, b] = point.map(Tensor::widened);
    let unit = a.detach().abs().maximum(b.detach().abs()).as_unit();
    ([a / &unit, b / &unit], unit)
}

fn over_squared_radius(leg: usize, point: &Saved) -> Tensor {
    let (legs, unit) = in_range([point.input(0), point.input(1)]);
    let squared = legs[0].square() + legs[1].square();
    (&legs[leg] / squared.eq(0).where_(1, &squared) / unit).to_dtype(point.input(leg).dtype())
}

/// The sine or the cosine of `π · x`. Whole half turns go first, since their product with π would be rounded.
fn half_turns(x: &Tensor, function: fn(&Tensor) -> Tensor) -> Tensor {
    let whole = x.detach().round();
    let rest = function(&((x - &whole) * PI));
    (&whole * 0.5).floor().eq(&whole * 0.5).where_(&rest, -&rest)
}

fn sinc_derivative(x: &Tensor) -> Tensor {
    const NEAR_ZERO: f64 = 0.25;
    // The quotient would cancel there.
    let (angle, is_near) = (x.clamp(-NEAR_ZERO, NEAR_ZERO) * PI, x.abs().lt(NEAR_ZERO));
    let ratios = [238, 180, 130, 88, 54, 28, 10];
    let series =
        ratios.into_iter().fold(x.ones_like(), |sum, ratio| 1 - sum * angle.square() / ratio);
    is_near.where_(
        series * angle * (-PI / 3.0),
        (half_turns(x, Tensor::cos) - x.sinc()).div_unless(x, &is_near),
    )
}

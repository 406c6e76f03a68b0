//! The Bessel functions of order 0 and 1. Those of the second kind are NaN below zero.

use super::primitive::{A, Formula, OUTPUT, Partial, formula};
use crate::Tensor;
use crate::autograd::Saves;
use crate::ir::{Expr, Func};

const BOTH: Saves = A.and(OUTPUT);

impl Tensor {
    /// The modified Bessel function of the first kind, of order 0.
    #[track_caller]
    pub fn i0(&self) -> Self {
        let derivative = Partial(A, |g, v| g * v.input(0).i1());
        self.bessel("i0", |[x]| grown(x.apply(Func::I0e), x), derivative)
    }

    /// The modified Bessel function of the first kind, of order 1.
    #[track_caller]
    pub fn i1(&self) -> Self {
        let derivative = Partial(BOTH, |g, v| {
            let x = v.input(0);
            // Where it overflows, so has the first term.
            g * (x.i0()
                - over_argument(
                    &v.output().isinf().where_(0, v.output()),
                    x,
                    series_over_x(x, 1.0),
                ))
        });
        self.bessel("i1", |[x]| grown(x.apply(Func::I1e), x), derivative)
    }

    /// `exp(-|x|) · i0(x)`, which does not overflow.
    #[track_caller]
    pub fn i0e(&self) -> Self {
        let derivative =
            Partial(BOTH, |g, v| g * (v.input(0).i1e() - v.input(0).sign() * v.output()));
        self.bessel("i0e", |[x]| x.apply(Func::I0e), derivative)
    }

    /// `exp(-|x|) · i1(x)`, which does not overflow.
    #[track_caller]
    pub fn i1e(&self) -> Self {
        let derivative = Partial(BOTH, |g, v| {
            let (x, y) = (v.input(0), v.output());
            g * (x.i0e()
                - x.sign() * y
                - over_argument(y, x, series_over_x(x, 1.0) * (-x.abs()).exp()))
        });
        self.bessel("i1e", |[x]| x.apply(Func::I1e), derivative)
    }

    /// The Bessel function of the first kind, of order 0.
    #[track_caller]
    pub fn bessel_j0(&self) -> Self {
        self.bessel(
            "bessel_j0",
            |[x]| x.apply(Func::J0),
            Partial(A, |g, v| -g * v.input(0).bessel_j1()),
        )
    }

    /// The Bessel function of the first kind, of order 1.
    #[track_caller]
    pub fn bessel_j1(&self) -> Self {
        let derivative = Partial(BOTH, |g, v| {
            let x = v.input(0);
            g * (x.bessel_j0() - over_argument(v.output(), x, series_over_x(x, -1.0)))
        });
        self.bessel("bessel_j1", |[x]| x.apply(Func::J1), derivative)
    }

    /// The Bessel function of the second kind, of order 0.
    #[track_caller]
    pub fn bessel_y0(&self) -> Self {
        self.bessel(
            "bessel_y0",
            |[x]| x.apply(Func::Y0),
            Partial(A, |g, v| -g * v.input(0).bessel_y1()),
        )
    }

    /// The Bessel function of the second kind, of order 1.
    #[track_caller]
    pub fn bessel_y1(&self) -> Self {
        let derivative =
            Partial(BOTH, |g, v| g * (v.input(0).bessel_y0() - v.output() / v.input(0)));
        self.bessel("bessel_y1", |[x]| x.apply(Func::Y1), derivative)
    }

    /// The modified Bessel function of the second kind, of order 0.
    #[track_caller]
    pub fn modified_bessel_k0(&self) -> Self {
        let derivative = Partial(A, |g, v| -g * v.input(0).modified_bessel_k1());
        self.bessel(
            "modified_bessel_k0",
            |[x]| x.apply(Func::K0e) * (-x).apply(Func::Exp),
            derivative,
        )
    }

    /// The modified Bessel function of the second kind, of order 1.
    #[track_caller]
    pub fn modified_bessel_k1(&self) -> Self {
        let derivative =
            Partial(BOTH, |g, v| -g * (v.input(0).modified_bessel_k0() + v.output() / v.input(0)));
        self.bessel(
            "modified_bessel_k1",
            |[x]| x.apply(Func::K1e) * (-x).apply(Func::Exp),
            derivative,
        )
    }

    /// `exp(x) · modified_bessel_k0(x)`, which does not underflow.
    #[track_caller]
    pub fn scaled_modified_bessel_k0(&self) -> Self {
        let derivative =
            Partial(BOTH, |g, v| g * (v.output() - v.input(0).scaled_modified_bessel_k1()));
        self.bessel("scaled_modified_bessel_k0", |[x]| x.apply(Func::K0e), derivative)
    }

    /// `exp(x) · modified_bessel_k1(x)`, which does not underflow.
    #[track_caller]
    pub fn scaled_modified_bessel_k1(&self) -> Self {
        let derivative = Partial(BOTH, |g, v| {
            g * (v.output() - v.input(0).scaled_modified_bessel_k0() - v.output() / v.input(0))
        });
        self.bessel("scaled_modified_bessel_k1", |[x]| x.apply(Func::K1e), derivative)
    }

    /// Its derivative is a difference, which halves could not hold.
    #[track_caller]
    fn bessel(&self, op: &'static str, body: Formula<1>, derivative: Partial) -> Self {
        self.expect_real(op);
        formula(op, [&self.widened()], body, [derivative]).to_dtype(self.inexact_dtype())
    }
}

/// `scaled · exp(|x|)`, which overflows only where its result does.
fn grown<'a>(scaled: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let root = (x.apply(Func::Abs) * x.literal(0.5)).apply(Func::Exp);
    // At infinity the scaled value is a zero with the result's sign.
    x.apply(Func::Abs)
        .is(Func::Eq, f64::INFINITY)
        .select(x.literal(1) / scaled, scaled * root * root)
}

/// Below this, [`series_over_x`] is exact even in f64.
const NEAR_ZERO: f64 = 0.125;

/// I₁(x) / x near zero, or with a negative `sign` J₁(x) / x.
fn series_over_x(x: &Tensor, sign: f64) -> Tensor {
    let q = x.clamp(-NEAR_ZERO, NEAR_ZERO).square() * (0.25 * sign);
    [20, 12, 6, 2].into_iter().fold(q.ones_like(), |sum, divisor| sum * &q / divisor + 1) * 0.5
}

fn over_argument(value: &Tensor, x: &Tensor, near_zero: Tensor) -> Tensor {
    let is_near = x.abs().lt(NEAR_ZERO);
    is_near.where_(near_zero, value.div_unless(x, &is_near))
}

//! Exponentials, logarithms and powers. Integers and bools become f32 first, except in `pow`.

use std::f64::consts::{LN_2, LOG10_E};

use super::primitive::{A, B, OUTPUT, Partial, elementwise, formula};
use crate::Tensor;
use crate::ir::{Expr, Func, Kind, Scalar};
use crate::ops::Operand;
use crate::ops::operand::{Value, promote_unrounded};

impl Tensor {
    /// e to the power of each element.
    #[track_caller]
    pub fn exp(&self) -> Self {
        self.inexact_function(Func::Exp, Partial(OUTPUT, |g, v| g * v.output()))
    }

    /// `exp(x) - 1`, accurate near 0.
    #[track_caller]
    pub fn expm1(&self) -> Self {
        self.inexact_function(Func::Expm1, Partial(A, |g, v| g * v.input(0).exp()))
    }

    /// The natural logarithm.
    #[track_caller]
    pub fn log(&self) -> Self {
        self.inexact_function(Func::Log, Partial(A, |g, v| g / v.input(0)))
    }

    /// `log(1 + x)`, accurate near 0.
    #[track_caller]
    pub fn log1p(&self) -> Self {
        self.inexact_function(Func::Log1p, Partial(A, |g, v| g / (v.input(0) + 1)))
    }

    /// The logarithm to base 2.
    #[track_caller]
    pub fn log2(&self) -> Self {
        self.inexact_function(Func::Log2, Partial(A, |g, v| g / (v.input(0) * LN_2)))
    }

    /// The logarithm to base 10.
    #[track_caller]
    pub fn log10(&self) -> Self {
        self.inexact_function(Func::Log10, Partial(A, |g, v| g * LOG10_E / v.input(0)))
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Self {
        fn body([a, b]: [Expr; 2]) -> Expr {
            // Equal infinities have no difference.
            let gap = a.with(Func::Eq, b).select(a.literal(0), (a - b).apply(Func::Abs));
            a.with(Func::Maximum, b) + gap.apply(Func::Neg).apply(Func::Exp).apply(Func::Log1p)
        }
        let ([a, b], dtype) = self.paired_unrounded("logaddexp", other, Kind::Float);
        let by_a = Partial(A.and(B), |g, v| g * (v.input(0) - v.input(1)).sigmoid());
        let by_b = Partial(A.and(B), |g, v| g * (v.input(1) - v.input(0)).sigmoid());
        formula("logaddexp", [&a, &b], body, [by_a, by_b]).to_dtype(dtype)
    }

    /// `self · log(y)`, and 0 where `self` is 0 unless `y` is NaN. Its gradients are finite there too.
    #[track_caller]
    pub fn xlogy(&self, y: impl Operand) -> Self {
        let ([x, y], dtype) = self.paired_unrounded("xlogy", y, Kind::Float);
        let is_skipped = x.eq(0) & (y.le(0) | y.isinf());
        (x.widened() * is_skipped.where_(1, y.widened()).log()).to_dtype(dtype)
    }

    /// [`Tensor::xlogy`] of `1 + y`, accurate for a small `y`.
    #[track_caller]
    pub fn xlog1py(&self, y: impl Operand) -> Self {
        let ([x, y], dtype) = self.paired_unrounded("xlog1py", y, Kind::Float);
        let is_skipped = x.eq(0) & (y.le(-1) | y.isinf());
        (x.widened() * is_skipped.where_(0, y.widened()).log1p()).to_dtype(dtype)
    }

    /// `log(p / (1 - p))`, the inverse of [`Tensor::sigmoid`]. For PyTorch's `eps`, clamp first.
    #[track_caller]
    pub fn logit(&self) -> Self {
        fn body([p]: [Expr; 1]) -> Expr {
            let one = p.literal(1);
            let near_half = ((p + p - one) / (one - p)).apply(Func::Log1p);
            p.is(Func::Lt, 0.25).select((p / (one - p)).apply(Func::Log), near_half)
        }
        let derivative = Partial(A, |g, v| g / (v.input(0) * (1 - v.input(0))));
        formula("logit", [&self.to_dtype(self.inexact_dtype())], body, [derivative])
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(&self) -> Self {
        self.inexact_function(Func::Sqrt, Partial(OUTPUT, |g, v| g / (2.0 * v.output())))
    }

    /// The reciprocal of the square root.
    #[track_caller]
    pub fn rsqrt(&self) -> Self {
        let derivative = Partial(OUTPUT, |g, v| -0.5 * g * v.output() * v.output().square());
        self.inexact_function(Func::Rsqrt, derivative)
    }

    /// Each element to the power of `exponent`. Integers to integer powers stay integers.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        let exponent = exponent.value();
        // As in PyTorch, these skip the logarithm of a complex base, whose rounding would show.
        if let (true, Value::Number(power, _)) = (self.dtype().is_complex(), &exponent) {
            match power.to_f64() {
                -1.0 => return self.reciprocal(),
                -0.5 => return self.rsqrt(),
                0.5 => return self.sqrt(),
                1.0 => return self.unchanged(),
                2.0 => return self.square(),
                3.0 => return self.square() * self,
                _ => {}
            }
        }
        let is_negative = matches!(exponent, Value::Number(Scalar::Int(..0), _));
        let ([base, exponent], dtype) =
            promote_unrounded("pow", [Value::Tensor(self.clone()), exponent], Kind::Bool, self);
        base.expect_numbers("pow");
        check_value!(
            dtype.is_inexact() || !is_negative,
            "pow: a negative power of {dtype} is no integer; convert with to_dtype"
        );
        // Where the formulas would give 0 · ∞, the derivative is 0. The arguments, not the results,
        // are replaced, so that higher derivatives meet no infinity either.
        let by_base = Partial(A.and(B), |g, v| {
            let (base, exponent) = (v.input(0), v.input(1));
            let both_vanish = base.eq(0) * exponent.eq(0);
            g * exponent * both_vanish.where_(1, base).pow(exponent - 1)
        });
        let by_exponent = Partial(A.and(B).and(OUTPUT), |g, v| {
            let is_flat = v.input(0).eq(0) * v.input(1).real().ge(0);
            g * v.output() * is_flat.where_(1, v.input(0)).log()
        });
        elementwise(Func::Pow, [&base, &exponent], [by_base, by_exponent]).to_dtype(dtype)
    }

    #[track_caller]
    pub(super) fn inexact_function(&self, func: Func, derivative: Partial) -> Self {
        elementwise(func, [&self.to_dtype(self.inexact_dtype())], [derivative])
    }
}

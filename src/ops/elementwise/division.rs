//! Remainders, and division that rounds down or skips values. An integer divisor of zero is a fault.

use super::primitive::{A, B, FLAT, Formula, OUTPUT, Partial, SAME, elementwise, formula};
use crate::ir::{Expr, Func, Kind};
use crate::ops::Operand;
use crate::ops::operand::{Value, promote_unrounded};
use crate::{DType, Tensor};

impl Tensor {
    /// The remainder with the divisor's sign, as `%` gives it here and in Python.
    #[track_caller]
    pub fn remainder(&self, divisor: impl Operand) -> Self {
        self % divisor
    }

    /// The remainder with the dividend's sign, as `%` gives it for Rust's numbers.
    #[track_caller]
    pub fn fmod(&self, divisor: impl Operand) -> Self {
        let ([a, b], dtype) =
            operands("fmod", [Value::Tensor(self.clone()), divisor.value()], self);
        elementwise(Func::Fmod, [&a, &b], [SAME, BY_DIVISOR]).to_dtype(dtype)
    }

    /// The quotient, rounded down. Integers stay integers.
    #[track_caller]
    pub fn floor_divide(&self, divisor: impl Operand) -> Self {
        const OP: &str = "floor_divide";
        let ([a, b], dtype) = operands(OP, [Value::Tensor(self.clone()), divisor.value()], self);
        formula(OP, [&a, &b], floored_quotient, [FLAT; 2]).to_dtype(dtype)
    }

    /// The quotient, rounded towards zero. Integers stay integers.
    #[track_caller]
    pub fn trunc_divide(&self, divisor: impl Operand) -> Self {
        const OP: &str = "trunc_divide";
        let ([a, b], dtype) = operands(OP, [Value::Tensor(self.clone()), divisor.value()], self);
        let body: Formula<2> =
            |[a, b]| if a.dtype().is_float() { (a / b).apply(Func::Trunc) } else { a / b };
        formula(OP, [&a, &b], body, [FLAT; 2]).to_dtype(dtype)
    }

    /// `self / divisor`, and 0 where `is_skipped`. Nothing is divided by a skipped zero, so derivatives stay finite.
    #[track_caller]
    pub(crate) fn div_unless(&self, divisor: &Self, is_skipped: &Self) -> Self {
        is_skipped.where_(0, self / is_skipped.where_(1, divisor))
    }
}

/// Minus the whole quotient.
const BY_DIVISOR: Partial =
    Partial(A.and(B).and(OUTPUT), |g, v| g * ((v.output() - v.input(0)) / v.input(1)).round());

#[track_caller]
pub(super) fn rem(values: [Value; 2], beside: &Tensor) -> Tensor {
    let ([a, b], dtype) = operands("remainder", values, beside);
    formula("remainder", [&a, &b], floored_remainder, [SAME, BY_DIVISOR]).to_dtype(dtype)
}

#[track_caller]
fn operands(op: &'static str, values: [Value; 2], beside: &Tensor) -> ([Tensor; 2], DType) {
    let by_number = matches!(values[1], Value::Number(..));
    let ([a, b], dtype) = promote_unrounded(op, values, Kind::Bool, beside);
    a.expect_real(op);
    a.expect_numbers(op);
    if dtype.is_float() || b.whole_batch().known_range().is_some_and(|range| !range.contains(&0)) {
        return ([a, b], dtype);
    }
    check_value!(!by_number, "{op}: cannot divide integers by zero");
    let b = b.ne(0).verified(op, "an integer was divided by zero").where_(&b, 1);
    ([a, b], dtype)
}

/// The remainder of truncation, and whether flooring gives a quotient that is one less.
fn truncated<'a>(a: Expr<'a>, b: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let rest = a.with(Func::Fmod, b);
    (rest, rest.is(Func::Ne, 0) * rest.is(Func::Lt, 0).with(Func::Ne, b.is(Func::Lt, 0)))
}

fn floored_remainder([a, b]: [Expr; 2]) -> Expr {
    let (rest, overshoots) = truncated(a, b);
    overshoots.select(rest + b, rest)
}

fn floored_quotient([a, b]: [Expr; 2]) -> Expr {
    let (rest, overshoots) = truncated(a, b);
    let quotient = (a - rest) / b - overshoots.cast_like(a);
    if !a.dtype().is_float() {
        return quotient;
    }
    b.is(Func::Eq, 0).select(a / b, quotient.apply(Func::Round))
}

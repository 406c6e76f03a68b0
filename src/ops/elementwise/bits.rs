//! The bitwise operators.

use std::ops::Not;

use super::primitive::{FLAT, Formula, elementwise, formula};
use crate::Tensor;
use crate::ir::{Func, Kind};
use crate::ops::operand::{Value, promote};

/// A count that is negative, or the dtype's width or more, shifts every bit out.
#[track_caller]
pub(super) fn shl(operands: [Value; 2], beside: &Tensor) -> Tensor {
    shifted("shl", operands, beside, |[x, count]| {
        let width = 8 * x.dtype().size() as i64;
        let is_within = count.literal(0).with(Func::Le, count) * count.is(Func::Lt, width);
        is_within.select(x.with(Func::ShiftLeft, count), x.literal(0))
    })
}

/// It keeps the sign, and so rounds down.
#[track_caller]
pub(super) fn shr(operands: [Value; 2], beside: &Tensor) -> Tensor {
    shifted("shr", operands, beside, |[x, count]| {
        let last = count.literal(8 * x.dtype().size() as i64 - 1);
        x.with(
            Func::ShiftRight,
            count.is(Func::Lt, 0).select(last, count.with(Func::Minimum, last)),
        )
    })
}

#[track_caller]
fn shifted(op: &'static str, operands: [Value; 2], beside: &Tensor, body: Formula<2>) -> Tensor {
    let [x, count] = promote(op, operands, Kind::Bool, beside);
    check_dtype!(x.dtype().kind() == Kind::Int, "{op}: needs integers, not {}", x.dtype());
    formula(op, [&x, &count], body, [FLAT; 2])
}

#[track_caller]
pub(super) fn bitand(operands: [Value; 2], beside: &Tensor) -> Tensor {
    bitwise("bitand", Func::And, operands, beside)
}

#[track_caller]
pub(super) fn bitor(operands: [Value; 2], beside: &Tensor) -> Tensor {
    bitwise("bitor", Func::Or, operands, beside)
}

#[track_caller]
pub(super) fn bitxor(operands: [Value; 2], beside: &Tensor) -> Tensor {
    bitwise("bitxor", Func::Xor, operands, beside)
}

#[track_caller]
fn bitwise(op: &str, func: Func, operands: [Value; 2], beside: &Tensor) -> Tensor {
    let [a, b] = promote(op, operands, Kind::Bool, beside);
    check_dtype!(!a.dtype().is_inexact(), "{op}: needs integers or bools, not {}", a.dtype());
    elementwise(func, [&a, &b], [FLAT; 2])
}

/// Inverts bools, or each bit of integers.
impl Not for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn not(self) -> Tensor {
        let all_bits = Tensor::constant((-1).into(), self.dtype(), &[], self.device());
        bitwise("not", Func::Xor, [self.clone(), all_bits].map(Value::Tensor), self)
    }
}

impl Not for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn not(self) -> Tensor {
        !&self
    }
}

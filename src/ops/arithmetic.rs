//! The operators, and other functions that are exact on integers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Operand;
use super::elementwise::{A, B, FLAT, NOTHING, OUTPUT, Partial, elementwise};
use super::operand::{Value, promote};
use crate::ir::{Func, Kind};
use crate::{DType, Tensor};

const SAME: Partial = Partial(NOTHING, |g, _| g.clone());
const NEGATED: Partial = Partial(NOTHING, |g, _| -g);

#[track_caller]
fn add(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let [a, b] = promote("add", operands, Kind::Bool, beside);
    a.plus(&b)
}

#[track_caller]
fn sub(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let [a, b] = promote("sub", operands, Kind::Bool, beside);
    a.expect_numbers("sub");
    elementwise(Func::Sub, [&a, &b], [SAME, NEGATED])
}

#[track_caller]
fn mul(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let [a, b] = promote("mul", operands, Kind::Bool, beside);
    elementwise(
        Func::Mul,
        [&a, &b],
        [Partial(B, |g, v| g * v.input(1)), Partial(A, |g, v| g * v.input(0))],
    )
}

/// True division: integers become f32.
#[track_caller]
fn div(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let [a, b] = promote("div", operands, Kind::Float, beside);
    let by_divisor = Partial(B.and(OUTPUT), |g, v| -g * (v.output() / v.input(1)));
    elementwise(Func::Div, [&a, &b], [Partial(B, |g, v| g / v.input(1)), by_divisor])
}

fn value(operand: impl Operand) -> Value {
    operand.value()
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        operators!(@tensor_first $operator $method: Tensor, &Tensor);
        // One float type and one integer type, so that a literal on the left needs no suffix.
        operators!(@number_first $operator $method: f64, Tensor; f64, &Tensor; i32, Tensor; i32, &Tensor);
    )*};
    (@tensor_first $operator:ident $method:ident: $($tensor:ty),*) => {$(
        impl<R: Operand> $operator<R> for $tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                let this: &Tensor = &self;
                $method([value(this), value(other)], this)
            }
        }
    )*};
    (@number_first $operator:ident $method:ident: $($number:ty, $tensor:ty);*) => {$(
        impl $operator<$tensor> for $number {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $tensor) -> Tensor {
                let other: &Tensor = &other;
                $method([value(self), value(other)], other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! assignments {
    ($($operator:ident $method:ident $plain:ident),*) => {$(
        /// Points this variable at the result. Other handles keep the old value.
        impl<R: Operand> std::ops::$operator<R> for Tensor {
            #[track_caller]
            fn $method(&mut self, other: R) {
                *self = $plain([value(&*self), value(other)], self);
            }
        }
    )*};
}

assignments!(AddAssign add_assign add, SubAssign sub_assign sub);
assignments!(MulAssign mul_assign mul, DivAssign div_assign div);

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        self.expect_numbers("neg");
        elementwise(Func::Neg, [self], [NEGATED])
    }
}

impl Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}

/// All of `g` where an operand does not lose, and half where it ties.
fn winnings(g: &Tensor, loses: &Tensor, ties: &Tensor) -> Tensor {
    loses.where_(0, ties.where_(g * 0.5, g))
}

const IF_A_IS_GREATER: Partial =
    Partial(A.and(B), |g, v| winnings(g, &v.input(0).lt(v.input(1)), &v.input(0).eq(v.input(1))));
const IF_A_IS_LESS: Partial =
    Partial(A.and(B), |g, v| winnings(g, &v.input(0).gt(v.input(1)), &v.input(0).eq(v.input(1))));

impl Tensor {
    /// The absolute value. Its gradient at 0 is 0.
    #[track_caller]
    pub fn abs(&self) -> Self {
        self.expect_numbers("abs");
        elementwise(Func::Abs, [self], [Partial(A, |g, v| g * v.input(0).sign())])
    }

    /// -1, 0 or 1; and 0 for NaN.
    #[track_caller]
    pub fn sign(&self) -> Self {
        elementwise(Func::Sign, [self], [FLAT])
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        self * self
    }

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

    #[track_caller]
    pub(super) fn expect_numbers(&self, op: &str) {
        assert!(
            self.dtype() != DType::Bool,
            "{op}: needs numbers, not bool; convert with to_dtype"
        );
    }
}

//! Arithmetic, and the operators.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Rem, Shl, Shr, Sub};

use super::bits::{bitand, bitor, bitxor, shl, shr};
use super::division::rem;
use super::primitive::{A, B, FLAT, NOTHING, OUTPUT, Partial, SAME, elementwise};
use crate::ir::{Func, Kind};
use crate::ops::Operand;
use crate::ops::operand::{Value, promote_unrounded};
use crate::{Buffer, Complex, DType, Param, Tensor};

const NEGATED: Partial = Partial(NOTHING, |g, _| -g);

#[track_caller]
fn add(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let ([a, b], dtype) = promote_unrounded("add", operands, Kind::Bool, beside);
    a.plus(&b).to_dtype(dtype)
}

#[track_caller]
fn sub(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let ([a, b], dtype) = promote_unrounded("sub", operands, Kind::Bool, beside);
    a.expect_numbers("sub");
    elementwise(Func::Sub, [&a, &b], [SAME, NEGATED]).to_dtype(dtype)
}

#[track_caller]
fn mul(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let ([a, b], dtype) = promote_unrounded("mul", operands, Kind::Bool, beside);
    let partials = [Partial(B, |g, v| g * v.input(1)), Partial(A, |g, v| g * v.input(0))];
    elementwise(Func::Mul, [&a, &b], partials).to_dtype(dtype)
}

/// True division: integers become f32.
#[track_caller]
fn div(operands: [Value; 2], beside: &Tensor) -> Tensor {
    let ([a, b], dtype) = promote_unrounded("div", operands, Kind::Float, beside);
    let by_divisor = Partial(B.and(OUTPUT), |g, v| -g * (v.output() / v.input(1)));
    elementwise(Func::Div, [&a, &b], [Partial(B, |g, v| g / v.input(1)), by_divisor])
        .to_dtype(dtype)
}

fn value(operand: impl Operand) -> Value {
    operand.value()
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        operators!(@tensor_first $operator $method: Tensor, &Tensor);
        // One float type and one integer type, so that a literal on the left needs no suffix.
        operators!(@number_first $operator $method: f64, Tensor; f64, &Tensor; i32, Tensor; i32, &Tensor);
        operators!(@number_first $operator $method: Complex<f64>, Tensor; Complex<f64>, &Tensor);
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

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);
operators!(@tensor_first BitAnd bitand: Tensor, &Tensor);
operators!(@tensor_first BitOr bitor: Tensor, &Tensor);
operators!(@tensor_first BitXor bitxor: Tensor, &Tensor);
operators!(@tensor_first Shl shl: Tensor, &Tensor);
operators!(@tensor_first Shr shr: Tensor, &Tensor);

/// Arithmetic that starts from the current value of a parameter or a buffer.
macro_rules! on_stored_values {
    ($($operator:ident $method:ident),*) => {$(
        on_stored_values!(@each $operator $method: Param, Buffer);
    )*};
    (@each $operator:ident $method:ident: $($stored:ty),*) => {$(
        impl<R: Operand> $operator<R> for &$stored {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                <$stored>::value(self).$method(other)
            }
        }

        on_stored_values!(@number_first $operator $method: f64, $stored; i32, $stored);
    )*};
    (@number_first $operator:ident $method:ident: $($number:ty, $stored:ty);*) => {$(
        impl $operator<&$stored> for $number {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: &$stored) -> Tensor {
                self.$method(<$stored>::value(other))
            }
        }
    )*};
}

on_stored_values!(Add add, Sub sub, Mul mul, Div div);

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
assignments!(MulAssign mul_assign mul, DivAssign div_assign div, RemAssign rem_assign rem);
assignments!(BitAndAssign bitand_assign bitand, BitOrAssign bitor_assign bitor);
assignments!(BitXorAssign bitxor_assign bitxor, ShlAssign shl_assign shl, ShrAssign shr_assign shr);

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

impl Tensor {
    /// The absolute value, which is real. Its gradient at 0 is 0.
    #[track_caller]
    pub fn abs(&self) -> Self {
        self.expect_numbers("abs");
        if self.dtype().is_complex() {
            return self.modulus();
        }
        elementwise(Func::Abs, [self], [Partial(A, |g, v| g * v.input(0).sign())])
    }

    /// -1, 0 or 1; and 0 for NaN.
    #[track_caller]
    pub fn sign(&self) -> Self {
        elementwise(Func::Sign, [self], [FLAT])
    }

    /// These magnitudes, with the [`signbit`](Tensor::signbit) of `other`.
    #[track_caller]
    pub fn copysign(&self, other: impl Operand) -> Self {
        let [x, other] = self.paired("copysign", other, Kind::Float);
        other.signbit().where_(-x.abs(), x.abs())
    }

    /// Each element times itself.
    #[track_caller]
    pub fn square(&self) -> Self {
        if self.dtype() == DType::Bool { self.to_dtype(DType::I64) } else { self * self }
    }

    /// `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Self {
        self.ones_like() / self
    }

    /// The nearest whole number that is not greater.
    #[track_caller]
    pub fn floor(&self) -> Self {
        self.rounded(Func::Floor)
    }

    /// The nearest whole number that is not less.
    #[track_caller]
    pub fn ceil(&self) -> Self {
        self.rounded(Func::Ceil)
    }

    /// The nearest whole number, and the even one of two.
    #[track_caller]
    pub fn round(&self) -> Self {
        self.rounded(Func::Round)
    }

    /// The nearest whole number that is no further from zero.
    #[track_caller]
    pub fn trunc(&self) -> Self {
        self.rounded(Func::Trunc)
    }

    #[track_caller]
    fn rounded(&self, func: Func) -> Self {
        if self.dtype().is_inexact() { elementwise(func, [self], [FLAT]) } else { self.unchanged() }
    }
}

//! The scalar functions, each applied to a block of values in a loop that can vectorise.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bytemuck::Pod;
use num_traits::Float;

use crate::ir::Func;

pub(super) trait Real: Float + Pod + Send + Sync {
    fn of(value: f64) -> Self;
    fn erfc(self) -> Self;
}

impl Real for f32 {
    fn of(value: f64) -> Self {
        value as f32
    }

    fn erfc(self) -> Self {
        libm::erfcf(self)
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn erfc(self) -> Self {
        libm::erfc(self)
    }
}

pub(super) fn unary<A: Copy, R>(out: &mut [R], a: &[A], f: impl Fn(A) -> R) {
    out.iter_mut().zip(a).for_each(|(out, &a)| *out = f(a));
}

fn binary<A: Copy, R>(out: &mut [R], a: &[A], b: &[A], f: impl Fn(A, A) -> R) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = f(a, b));
}

/// A function of one argument ignores `b`.
pub(super) fn float<T: Real>(func: Func, out: &mut [T], a: &[T], b: &[T]) {
    let (zero, one) = (T::zero(), T::one());
    match func {
        Func::Neg => unary(out, a, T::neg),
        Func::Abs => unary(out, a, T::abs),
        Func::Sign => unary(out, a, |x| if x.abs() > zero { x.signum() } else { zero }),
        Func::Exp => unary(out, a, T::exp),
        Func::Expm1 => unary(out, a, T::exp_m1),
        Func::Log => unary(out, a, T::ln),
        Func::Sqrt => unary(out, a, T::sqrt),
        Func::Rsqrt => unary(out, a, |x| x.sqrt().recip()),
        Func::Sin => unary(out, a, T::sin),
        Func::Cos => unary(out, a, T::cos),
        Func::Tanh => unary(out, a, T::tanh),
        Func::Sigmoid => unary(out, a, sigmoid),
        Func::Relu => unary(out, a, |x| maximum(x, zero)),
        Func::Silu => unary(out, a, |x| x * sigmoid(x)),
        Func::SiluSlope => unary(out, a, |x| {
            let gate = sigmoid(x);
            gate * (one + x * (one - gate))
        }),
        Func::Gelu => unary(out, a, |x| x * normal_cdf(x)),
        Func::GeluSlope => unary(out, a, |x| normal_cdf(x) + x * normal_density(x)),
        Func::Add => binary(out, a, b, T::add),
        Func::Sub => binary(out, a, b, T::sub),
        Func::Mul => binary(out, a, b, T::mul),
        Func::Div => binary(out, a, b, T::div),
        Func::Pow => binary(out, a, b, T::powf),
        Func::Maximum => binary(out, a, b, maximum),
        Func::Minimum => binary(out, a, b, minimum),
        _ => unreachable!("{func:?} does not map floats to floats"),
    }
}

pub(super) fn integer(func: Func, out: &mut [i32], a: &[i32], b: &[i32]) {
    match func {
        Func::Neg => unary(out, a, i32::wrapping_neg),
        Func::Abs => unary(out, a, i32::wrapping_abs),
        Func::Sign => unary(out, a, i32::signum),
        Func::Relu => unary(out, a, |x| x.max(0)),
        Func::Add => binary(out, a, b, i32::wrapping_add),
        Func::Sub => binary(out, a, b, i32::wrapping_sub),
        Func::Mul => binary(out, a, b, i32::wrapping_mul),
        Func::Maximum => binary(out, a, b, i32::max),
        Func::Minimum => binary(out, a, b, i32::min),
        _ => unreachable!("{func:?} does not map integers to integers"),
    }
}

pub(super) fn compare<T: Copy + PartialOrd>(func: Func, out: &mut [i32], a: &[T], b: &[T]) {
    match func {
        Func::Eq => binary(out, a, b, |a, b| (a == b).into()),
        Func::Ne => binary(out, a, b, |a, b| (a != b).into()),
        Func::Lt => binary(out, a, b, |a, b| (a < b).into()),
        Func::Le => binary(out, a, b, |a, b| (a <= b).into()),
        _ => unreachable!("{func:?} is not a comparison"),
    }
}

pub(super) fn select<T: Copy>(out: &mut [T], condition: &[i32], a: &[T], b: &[T]) {
    for ((out, &condition), (&a, &b)) in out.iter_mut().zip(condition).zip(a.iter().zip(b)) {
        *out = if condition != 0 { a } else { b };
    }
}

/// NaN wins, unlike in `f32::max`.
pub(super) fn maximum<T: Float>(a: T, b: T) -> T {
    if a > b || a.is_nan() { a } else { b }
}

pub(super) fn minimum<T: Float>(a: T, b: T) -> T {
    if a < b || a.is_nan() { a } else { b }
}

fn sigmoid<T: Real>(x: T) -> T {
    (T::one() + (-x).exp()).recip()
}

fn normal_cdf<T: Real>(x: T) -> T {
    T::of(0.5) * (x * T::of(-FRAC_1_SQRT_2)).erfc()
}

fn normal_density<T: Real>(x: T) -> T {
    T::of(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (T::of(-0.5) * x * x).exp()
}

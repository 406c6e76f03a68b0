//! The scalar functions, each applied to a block of values in a loop that can vectorise.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bytemuck::Pod;
use num_traits::{Float, PrimInt, Signed, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};

use super::gamma::polygamma;
use crate::ir::Func;

pub(super) trait Real: Float + Pod + Send + Sync + Into<f64> {
    fn of(value: f64) -> Self;
    fn erfc(self) -> Self;

    /// For functions that the standard library lacks, or computes poorly.
    fn through(function: impl Fn(f64) -> f64) -> impl Fn(Self) -> Self {
        move |x| Self::of(function(x.into()))
    }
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
        Func::Floor => unary(out, a, T::floor),
        Func::Ceil => unary(out, a, T::ceil),
        Func::Round => unary(out, a, T::through(f64::round_ties_even)),
        Func::Trunc => unary(out, a, T::trunc),
        Func::Exp => unary(out, a, T::exp),
        Func::Expm1 => unary(out, a, T::exp_m1),
        Func::Log => unary(out, a, T::ln),
        Func::Log1p => unary(out, a, T::ln_1p),
        Func::Log2 => unary(out, a, T::log2),
        Func::Log10 => unary(out, a, T::log10),
        Func::Sqrt => unary(out, a, T::sqrt),
        Func::Rsqrt => unary(out, a, |x| x.sqrt().recip()),
        Func::Sin => unary(out, a, T::sin),
        Func::Cos => unary(out, a, T::cos),
        Func::Tan => unary(out, a, T::tan),
        Func::Asin => unary(out, a, T::asin),
        Func::Acos => unary(out, a, T::acos),
        Func::Atan => unary(out, a, T::atan),
        Func::Sinh => unary(out, a, T::sinh),
        Func::Cosh => unary(out, a, T::cosh),
        Func::Tanh => unary(out, a, T::tanh),
        Func::Asinh => unary(out, a, T::through(libm::asinh)),
        Func::Acosh => {
            unary(out, a, T::through(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }))
        }
        Func::Atanh => unary(out, a, T::through(libm::atanh)),
        Func::Erf => unary(out, a, T::through(libm::erf)),
        Func::Erfc => unary(out, a, T::erfc),
        Func::Lgamma => unary(out, a, T::through(libm::lgamma)),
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
        Func::Fmod => binary(out, a, b, T::rem),
        Func::Pow => binary(out, a, b, T::powf),
        Func::Atan2 => binary(out, a, b, T::atan2),
        Func::Polygamma => binary(out, a, b, |n, x| T::of(polygamma(n.into() as i32, x.into()))),
        Func::Maximum => binary(out, a, b, maximum),
        Func::Minimum => binary(out, a, b, minimum),
        _ => unreachable!("{func:?} does not map floats to floats"),
    }
}

pub(super) trait Whole:
    PrimInt + Signed + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg
{
}

impl Whole for i32 {}
impl Whole for i64 {}

/// Overflow wraps around. Division rounds towards zero; its op has checked for a divisor of zero.
pub(super) fn integer<T: Whole>(func: Func, out: &mut [T], a: &[T], b: &[T]) {
    let zero = T::zero();
    let is_unit_or_zero = |x: T| x >= -T::one() && x <= T::one();
    match func {
        Func::Neg => unary(out, a, |x| x.wrapping_neg()),
        Func::Abs => unary(out, a, |x| if x < zero { x.wrapping_neg() } else { x }),
        Func::Sign => unary(out, a, |x| x.signum()),
        Func::Relu => unary(out, a, |x| x.max(zero)),
        Func::Add => binary(out, a, b, |a, b| a.wrapping_add(&b)),
        Func::Sub => binary(out, a, b, |a, b| a.wrapping_sub(&b)),
        Func::Mul => binary(out, a, b, |a, b| a.wrapping_mul(&b)),
        Func::Div => {
            binary(out, a, b, |a, b| if is_unit_or_zero(b) { a.wrapping_mul(&b) } else { a / b })
        }
        Func::Fmod => binary(out, a, b, |a, b| if is_unit_or_zero(b) { zero } else { a % b }),
        Func::Pow => binary(out, a, b, power),
        Func::And => binary(out, a, b, T::bitand),
        Func::Or => binary(out, a, b, T::bitor),
        Func::Xor => binary(out, a, b, T::bitxor),
        Func::Maximum => binary(out, a, b, T::max),
        Func::Minimum => binary(out, a, b, T::min),
        _ => unreachable!("{func:?} does not map integers to integers"),
    }
}

/// A negative exponent gives the true power, rounded towards zero.
fn power<T: Whole>(mut base: T, mut exponent: T) -> T {
    let (zero, one) = (T::zero(), T::one());
    let mut power = if exponent < zero && base != one && base != -one { zero } else { one };
    while exponent != zero {
        if exponent & one == one {
            power = power.wrapping_mul(&base);
        }
        (base, exponent) = (base.wrapping_mul(&base), exponent.unsigned_shr(1));
    }
    power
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

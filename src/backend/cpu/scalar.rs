//! The scalar functions, each applied to a block of values in a loop that can vectorise.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bytemuck::Pod;
use num_traits::{Float, PrimInt, Signed, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};

use super::exponential;
use super::loops::{binary, unary};
use super::matrix::Gemm;
use super::special::gamma::polygamma;
use super::special::{bessel, error_function};
use crate::ir::Func;

/// MinGW's reduces angles by a π of only 66 bits, so large ones come out wrong.
const HAS_X87_TRIGONOMETRY: bool = cfg!(all(windows, target_env = "gnu"));

pub(super) trait Real: Float + Pod + Send + Sync + Into<f64> + Gemm {
    fn of(value: f64) -> Self;
    fn erfc(self) -> Self;
    fn exponential(self) -> Self;
    fn hyperbolic_tangent(self) -> Self;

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

    #[inline(always)]
    fn exponential(self) -> Self {
        exponential::exp(self)
    }

    #[inline(always)]
    fn hyperbolic_tangent(self) -> Self {
        exponential::tanh(self)
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn erfc(self) -> Self {
        libm::erfc(self)
    }

    fn exponential(self) -> Self {
        self.exp()
    }

    fn hyperbolic_tangent(self) -> Self {
        self.tanh()
    }
}

/// For functions that call libm, and would gain nothing from a copy for each set of instructions.
fn each<T: Copy>(out: &mut [T], a: &[T], f: impl Fn(T) -> T) {
    out.iter_mut().zip(a).for_each(|(out, &a)| *out = f(a));
}

fn by_way_of_f64<T: Real>(out: &mut [T], a: &[T], f: fn(f64) -> f64) {
    each(out, a, T::through(f));
}

fn each_pair<T: Copy>(out: &mut [T], a: &[T], b: &[T], f: impl Fn(T, T) -> T) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = f(a, b));
}

/// A function of one argument ignores `b`.
pub(super) fn float<T: Real>(func: Func, out: &mut [T], a: &[T], b: &[T]) {
    let (zero, one) = (T::zero(), T::one());
    match func {
        Func::Neg => unary(out, a, T::neg),
        Func::Abs => unary(out, a, T::abs),
        Func::Sign => unary(out, a, move |x| if x.abs() > zero { x.signum() } else { zero }),
        Func::Floor => unary(out, a, T::floor),
        Func::Ceil => unary(out, a, T::ceil),
        Func::Round => unary(out, a, T::through(f64::round_ties_even)),
        Func::Trunc => unary(out, a, T::trunc),
        Func::Exp => unary(
            out,
            a,
            #[inline(always)]
            |x| x.exponential(),
        ),
        Func::Expm1 => each(out, a, T::exp_m1),
        Func::Log => each(out, a, T::ln),
        Func::Log1p => each(out, a, T::ln_1p),
        Func::Log2 => each(out, a, T::log2),
        Func::Log10 => each(out, a, T::log10),
        Func::Sqrt => unary(out, a, T::sqrt),
        Func::Rsqrt => unary(out, a, |x| x.sqrt().recip()),
        Func::Sin if HAS_X87_TRIGONOMETRY => each(out, a, T::through(libm::sin)),
        Func::Cos if HAS_X87_TRIGONOMETRY => each(out, a, T::through(libm::cos)),
        Func::Tan if HAS_X87_TRIGONOMETRY => each(out, a, T::through(libm::tan)),
        Func::Sin => each(out, a, T::sin),
        Func::Cos => each(out, a, T::cos),
        Func::Tan => each(out, a, T::tan),
        Func::Asin => each(out, a, T::asin),
        Func::Acos => each(out, a, T::acos),
        Func::Atan => each(out, a, T::atan),
        Func::Sinh => each(out, a, T::sinh),
        Func::Cosh => each(out, a, T::cosh),
        Func::Tanh => unary(
            out,
            a,
            #[inline(always)]
            |x| x.hyperbolic_tangent(),
        ),
        Func::Asinh => each(out, a, T::through(libm::asinh)),
        Func::Acosh => {
            each(out, a, T::through(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }))
        }
        Func::Atanh => each(out, a, T::through(libm::atanh)),
        Func::Erf => each(out, a, T::through(libm::erf)),
        Func::Erfc => each(out, a, T::erfc),
        Func::Erfcx => by_way_of_f64(out, a, error_function::erfcx),
        Func::Erfinv => by_way_of_f64(out, a, error_function::erfinv),
        Func::Ndtri => by_way_of_f64(out, a, error_function::ndtri),
        Func::I0e => by_way_of_f64(out, a, |x| bessel::scaled_i(0.0, x.abs())),
        Func::I1e => by_way_of_f64(out, a, |x| bessel::scaled_i(1.0, x.abs()).copysign(x)),
        Func::K0e => by_way_of_f64(out, a, |x| bessel::scaled_k(0.0, x)),
        Func::K1e => by_way_of_f64(out, a, |x| bessel::scaled_k(1.0, x)),
        Func::J0 => by_way_of_f64(out, a, libm::j0),
        Func::J1 => by_way_of_f64(out, a, libm::j1),
        Func::Y0 => by_way_of_f64(out, a, libm::y0),
        Func::Y1 => by_way_of_f64(out, a, libm::y1),
        Func::Lgamma => each(out, a, T::through(libm::lgamma)),
        Func::Sigmoid => unary(
            out,
            a,
            #[inline(always)]
            |x| sigmoid(x),
        ),
        Func::Relu => unary(out, a, move |x| maximum(x, zero)),
        Func::Silu => unary(
            out,
            a,
            #[inline(always)]
            |x| x * sigmoid(x),
        ),
        Func::SiluDerivative => unary(
            out,
            a,
            #[inline(always)]
            move |x| {
                let gate = sigmoid(x);
                gate * (one + x * (one - gate))
            },
        ),
        Func::Gelu => each(out, a, |x| x * normal_cdf(x)),
        Func::GeluDerivative => each(out, a, |x| normal_cdf(x) + x * normal_density(x)),
        Func::Add => binary(out, a, b, T::add),
        Func::Sub => binary(out, a, b, T::sub),
        Func::Mul => binary(out, a, b, T::mul),
        Func::Div => binary(out, a, b, T::div),
        Func::Fmod => each_pair(out, a, b, T::rem),
        Func::Pow => each_pair(out, a, b, T::powf),
        Func::Atan2 => each_pair(out, a, b, T::atan2),
        Func::Polygamma => each_pair(out, a, b, |n, x| T::of(polygamma(n.into() as i32, x.into()))),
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
            each_pair(out, a, b, |a, b| if is_unit_or_zero(b) { a.wrapping_mul(&b) } else { a / b })
        }
        Func::Fmod => each_pair(out, a, b, |a, b| if is_unit_or_zero(b) { zero } else { a % b }),
        Func::Pow => each_pair(out, a, b, power),
        Func::And => binary(out, a, b, T::bitand),
        Func::Or => binary(out, a, b, T::bitor),
        Func::Xor => binary(out, a, b, T::bitxor),
        Func::ShiftLeft => binary(out, a, b, |a, b| a << shift_count(b)),
        Func::ShiftRight => binary(out, a, b, |a, b| a >> shift_count(b)),
        Func::Maximum => binary(out, a, b, T::max),
        Func::Minimum => binary(out, a, b, T::min),
        _ => unreachable!("{func:?} does not map integers to integers"),
    }
}

/// As in WGSL, a count wraps around at the width.
fn shift_count<T: Whole>(count: T) -> usize {
    count.to_usize().unwrap_or(0) % (8 * size_of::<T>())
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

/// Integers in this order sort as the values do, with NaN last and both zeros equal.
#[inline(always)]
pub(super) fn sort_key(x: f32) -> i32 {
    let magnitude = x.abs().to_bits().min(f32::INFINITY.to_bits() + 1) as i32;
    if x < 0.0 { -magnitude } else { magnitude }
}

/// NaN wins, unlike in `f32::max`.
pub(super) fn maximum<T: Float>(a: T, b: T) -> T {
    if a > b || a.is_nan() { a } else { b }
}

pub(super) fn minimum<T: Float>(a: T, b: T) -> T {
    if a < b || a.is_nan() { a } else { b }
}

/// log(exp(a) + exp(b))
pub(super) fn log_add(a: f64, b: f64) -> f64 {
    let larger = maximum(a, b);
    if larger.is_finite() { larger + (a.min(b) - larger).exp().ln_1p() } else { larger }
}

#[inline(always)]
pub(super) fn sigmoid<T: Real>(x: T) -> T {
    (T::one() + (-x).exponential()).recip()
}

fn normal_cdf<T: Real>(x: T) -> T {
    T::of(0.5) * (x * T::of(-FRAC_1_SQRT_2)).erfc()
}

fn normal_density<T: Real>(x: T) -> T {
    T::of(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (T::of(-0.5) * x * x).exp()
}

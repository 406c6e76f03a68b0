//! The regularised incomplete gamma functions, with derivatives of every order by both arguments.
//!
//! For a small x, P(a, x) = xᵃ / Γ(a + 1) · (1 + a · Σ (−x)ⁿ / (n! (a + n))), from n = 1. Otherwise the tail that lies
//! away from a is xᵃ e⁻ˣ / Γ(a) times the integral of exp(a · u − x · expm1(u)) from u = 0. That is smooth and has one
//! sign, so one Gauss–Legendre rule serves every a, with no loop that depends on the data.

use std::f64::consts::{EULER_GAMMA, LN_2, PI, TAU};
use std::sync::LazyLock;

use super::primitive::{A, B, Partial, composition, formula};
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Expr, Func, Kind};
use crate::ops::Operand;
use crate::tensor::Array;
use crate::{DType, Tensor};

/// Where the integral takes over from the series.
const INTEGRAL_FROM: f64 = 1.5;
/// Where Stirling's series, with the terms in [`STIRLING`], is exact even in f64.
const STIRLING_FROM: f64 = 10.0;
/// Of log Γ(a + 1) − log(√(2πa) · (a / e)ᵃ), in odd powers of 1 / a.
const STIRLING: [f64; 6] =
    [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0];

impl Tensor {
    /// The regularised lower incomplete gamma function P(`self`, `x`): the chance that a gamma variate of this shape
    /// is below `x`. It has derivatives by both.
    #[track_caller]
    pub fn igamma(&self, x: impl Operand) -> Self {
        let ([a, x], dtype) = self.paired_unrounded("igamma", x, Kind::Float);
        let by_a = Partial(BOTH, |g, v| g * by_shape(v.input(0), v.input(1)));
        let by_x = Partial(BOTH, |g, v| g * density(v.input(0), v.input(1)));
        composition(
            "igamma",
            [&a.widened(), &x.widened()],
            |[a, x]| tail(a, x, false),
            [by_a, by_x],
        )
        .to_dtype(dtype)
    }

    /// 1 − [`Tensor::igamma`], accurate where that is small.
    #[track_caller]
    pub fn igammac(&self, x: impl Operand) -> Self {
        let ([a, x], dtype) = self.paired_unrounded("igammac", x, Kind::Float);
        let by_a = Partial(BOTH, |g, v| -g * by_shape(v.input(0), v.input(1)));
        let by_x = Partial(BOTH, |g, v| -g * density(v.input(0), v.input(1)));
        composition(
            "igammac",
            [&a.widened(), &x.widened()],
            |[a, x]| tail(a, x, true),
            [by_a, by_x],
        )
        .to_dtype(dtype)
    }
}

const BOTH: Saves = A.and(B);

/// Q if it `is_upper`, and otherwise P.
fn tail(a: &Tensor, x: &Tensor, is_upper: bool) -> Tensor {
    let (near, far) = (x.clamp_max(INTEGRAL_FROM), x.clamp_min(INTEGRAL_FROM));
    let exponent = a * near.log() - log_factorial(a);
    let rest = exponent.exp() * a * Sum::Series.of(0, a, &near);
    let by_series = if is_upper { -exponent.expm1() - rest } else { exponent.exp() + rest };
    let signed = poisson_chance(a, &far) * a * Sum::Integral.of(0, a, &far);
    let by_integral = if is_upper {
        far.lt(a).to_dtype(a.dtype()) - signed
    } else {
        far.ge(a).to_dtype(a.dtype()) + signed
    };

    let (is_none, is_all) = (x.eq(0) | a.isinf(), a.eq(0) | x.isinf());
    let is_defined = a.ge(0) & x.ge(0) & !(a.eq(0) & x.eq(0)) & !(a.isinf() & x.isinf());
    let at_limit = if is_upper { &is_none } else { &is_all }.to_dtype(a.dtype());
    let value =
        (is_none | is_all).where_(at_limit, x.lt(INTEGRAL_FROM).where_(by_series, by_integral));
    is_defined.where_(value, f64::NAN)
}

/// ∂P/∂x
fn density(a: &Tensor, x: &Tensor) -> Tensor {
    let is_end = x.eq(0) | x.isinf();
    let (inside, vanishes) = (is_end.where_(1, x), x.isinf() | a.gt(1));
    let at_end = vanishes.where_(a.zeros_like(), a.eq(1).where_(1, f64::INFINITY));
    is_end.where_(at_end, log_poisson(a, &inside).exp() * a / inside)
}

/// ∂P/∂a
fn by_shape(a: &Tensor, x: &Tensor) -> Tensor {
    let is_end = x.eq(0) | x.isinf();
    let x = is_end.where_(1, x);
    is_end.where_(0, log_poisson(a, &x).exp() * scaled_by_shape(a, &x, &x.log()))
}

/// How the logarithm of a gamma variate moves with its shape `a`, when its quantile stays the same.
pub(crate) fn log_quantile_derivative(a: &Tensor, log_x: &Tensor) -> Tensor {
    -scaled_by_shape(a, &log_x.exp(), log_x) / a
}

/// ∂P/∂a over xᵃ e⁻ˣ / Γ(a + 1).
fn scaled_by_shape(a: &Tensor, x: &Tensor, log_x: &Tensor) -> Tensor {
    let (near, far) = (x.clamp_max(INTEGRAL_FROM), x.clamp_min(INTEGRAL_FROM));
    // A ratio of the two spares their logarithms from cancelling.
    let large = a.clamp_min(STIRLING_FROM);
    let excess = (a.gt(STIRLING_FROM) & x.gt(INTEGRAL_FROM))
        .where_((&far / &large).log() - digamma_beyond_log(&large), log_x - (a + 1).digamma());
    let combined = |sum: Sum, x: &Tensor| (&excess * a + 1) * sum.of(0, a, x) + a * sum.of(1, a, x);
    x.lt(INTEGRAL_FROM).where_(
        near.exp() * (combined(Sum::Series, &near) + &excess),
        combined(Sum::Integral, &far),
    )
}

/// log(xᵃ e⁻ˣ / Γ(a + 1)) for a positive x, with no large terms that cancel.
#[track_caller]
pub(crate) fn log_poisson(a: &Tensor, x: &Tensor) -> Tensor {
    let by_a = Partial(BOTH, |g, v| {
        let (a, x) = (v.input(0), v.input(1));
        let large = a.clamp_min(STIRLING_FROM);
        g * a
            .gt(STIRLING_FROM)
            .where_(log_ratio(x, &large) - digamma_beyond_log(&large), x.log() - (a + 1).digamma())
    });
    let by_x = Partial(BOTH, |g, v| g * ((v.input(0) - v.input(1)) / v.input(1)));
    let value = |[a, x]: &[Tensor; 2]| {
        let [main, rest] = log_poisson_parts(a, x);
        main + rest
    };
    composition("log_poisson", [a, x], value, [by_a, by_x])
}

/// ψ(a + 1) − log(a), from [`STIRLING_FROM`] on.
fn digamma_beyond_log(a: &Tensor) -> Tensor {
    let inverse = a.reciprocal();
    &inverse * (0.5 - &inverse * stirling(&inverse, |power| 2 * power + 1))
}

/// log(a) − ψ(a), which cancels for a large a.
#[track_caller]
pub(crate) fn log_less_digamma(a: &Tensor) -> Tensor {
    let (small, large) = (a.clamp_max(STIRLING_FROM), a.clamp_min(STIRLING_FROM));
    a.gt(STIRLING_FROM)
        .where_(large.reciprocal() - digamma_beyond_log(&large), small.log() - small.digamma())
}

/// The exponential of [`log_poisson`]. Each part takes its own, since that would magnify the rounding of their sum.
fn poisson_chance(a: &Tensor, x: &Tensor) -> Tensor {
    let [main, rest] = log_poisson_parts(a, x);
    main.exp() * rest.exp()
}

/// The part that depends on x, and the rest.
fn log_poisson_parts(a: &Tensor, x: &Tensor) -> [Tensor; 2] {
    let large = a.clamp_min(STIRLING_FROM);
    let inverse = large.reciprocal();
    let at_mean = -0.5 * (large.log() + TAU.ln()) - &inverse * stirling(&inverse, |_| 1);
    let (small, is_large) = (a.clamp_max(STIRLING_FROM), a.gt(STIRLING_FROM));
    [
        is_large.where_(-deviance(&large, x), &small * x.log() - x),
        is_large.where_(at_mean, -(&small + 1).lgamma()),
    ]
}

/// x − a − a · log(x / a), for an a of at least 1.
fn deviance(a: &Tensor, x: &Tensor) -> Tensor {
    const MOST_OCTAVES: i32 = 64;
    // a magnifies a logarithm's rounding, so a power of two first brings x near it.
    let octaves = ((x / a).log() / LN_2).trunc().clamp(-MOST_OCTAVES, MOST_OCTAVES);
    let y = x * octaves.full_like(2).pow(-&octaves);
    let (gap, shift) = (&y - a, x - &y - a * octaves * LN_2);
    let relative = &gap / a;
    let near = a * exp_remainder(&relative.clamp(-0.5, 0.5).log1p());
    relative.abs().lt(0.5).where_(near, gap - a * log_ratio(&y, a)) + shift
}

/// `log(a / b)` of positive values, even if that quotient is out of range.
#[track_caller]
pub(crate) fn log_quotient(a: &Tensor, b: &Tensor) -> Tensor {
    let value = |[a, b]: &[Tensor; 2]| {
        let apart = a.log() - b.log();
        apart.abs().lt(8).where_((a / b).log(), apart)
    };
    composition(
        "log_quotient",
        [a, b],
        value,
        [Partial(A, |g, v| g / v.input(0)), Partial(B, |g, v| -g / v.input(1))],
    )
}

/// log(x / a) for an a of at least 1, though the quotient may underflow.
fn log_ratio(x: &Tensor, a: &Tensor) -> Tensor {
    (x.clamp_min(1) / a).log() + x.lt(1).where_(x, 1).log()
}

/// The sum of [`STIRLING`] in even powers of `inverse`, with each term times its `factor`.
fn stirling(inverse: &Tensor, factor: fn(usize) -> usize) -> Tensor {
    let (square, terms) =
        (inverse.square(), if inverse.dtype() == DType::F64 { STIRLING.len() } else { 3 });
    (0..terms).rev().fold(square.zeros_like(), |sum, power| {
        sum * &square + STIRLING[power] * factor(power) as f64
    })
}

/// log Γ(1 + a), with the digits that a small a loses in the sum.
fn log_factorial(a: &Tensor) -> Tensor {
    let sum = a + 1;
    sum.lgamma() - a.lt(0.5).where_(a - (&sum - 1), 0) * EULER_GAMMA
}

/// exp(u) − 1 − u
#[track_caller]
pub(crate) fn exp_remainder(u: &Tensor) -> Tensor {
    formula("exp", [u], |[u]| traced_exp_remainder(u), [Partial(A, |g, v| g * v.input(0).expm1())])
}

fn traced_exp_remainder(u: Expr) -> Expr {
    let last = if u.dtype() == DType::F64 { 16 } else { 8 };
    let coefficient = |power: u32| u.literal((1..=power).map(f64::from).product::<f64>().recip());
    let series = (2..last).rev().fold(coefficient(last), |sum, power| sum * u + coefficient(power));
    u.apply(Func::Abs)
        .is(Func::Lt, 0.5)
        .select(series * u * u, u.apply(Func::Exp) - u.literal(1) - u)
}

#[derive(Clone, Copy)]
enum Sum {
    Series,
    /// Towards −∞ for an x below a. Otherwise it runs towards ∞, and is negated. So both have one derivative by x.
    Integral,
}

impl Sum {
    /// Its derivative by `a` of this `order`.
    fn of(self, order: u32, a: &Tensor, x: &Tensor) -> Tensor {
        apply(Derivative { sum: self, order }, &[a, x])
    }
}

#[derive(Clone, Copy)]
struct Derivative {
    sum: Sum,
    order: u32,
}

impl Derivative {
    /// The derivative of 1 / a is this over aᵒʳᵈᵉʳ⁺¹.
    fn signed_factorial(self) -> f64 {
        (1..=self.order).map(|factor| -f64::from(factor)).product()
    }

    fn series<'a>(self, a: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
        let terms = if x.dtype() == DType::F64 { 22 } else { 13 };
        let sum = (1..=terms).rev().fold(x.literal(0), |later, n: i64| {
            let inverse = x.literal(1) / (a + x.literal(n));
            (later + (0..self.order).fold(inverse, |power, _| power * inverse))
                * x
                * x.literal(-1.0 / n as f64)
        });
        sum * x.literal(self.signed_factorial())
    }

    fn integral<'a>(self, a: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
        static SINGLE: LazyLock<Vec<[f64; 2]>> = LazyLock::new(|| gauss_legendre(16));
        static DOUBLE: LazyLock<Vec<[f64; 2]>> = LazyLock::new(|| gauss_legendre(40));
        let (rule, depth) = if x.dtype() == DType::F64 { (&DOUBLE, 40.0) } else { (&SINGLE, 18.0) };
        // Bounds on where the integrand has fallen to exp(−depth), from a quadratic on each side.
        let [two, depth] = [2.0, depth].map(|number| x.literal(number));
        let gap = (x - a).apply(Func::Abs);
        let root = |b: Expr<'a>, c: Expr<'a>| {
            two * depth / (b + (b * b + two * depth * c).apply(Func::Sqrt))
        };
        let above = ((depth + a * root(gap, x)) / x).apply(Func::Log1p);
        let end = x.with(Func::Lt, a).select(-root(gap - depth / two, a), above);
        let sum = rule.iter().fold(x.literal(0), |sum, &[node, weight]| {
            let u = end * x.literal(node);
            let value =
                ((a - x) * u - x * traced_exp_remainder(u)).apply(Func::Exp) * x.literal(weight);
            sum + (0..self.order).fold(value, |value, _| value * u)
        });
        -end * sum
    }
}

impl Primitive for Derivative {
    fn name(&self) -> &'static str {
        "igamma"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let [sum] = Array::map([inputs[0], inputs[1]], |[a, x]| match self.sum {
            Sum::Series => [self.series(a, x)],
            Sum::Integral => [self.integral(a, x)],
        });
        sum
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::EVERYTHING
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let (Self { sum, order }, a, x) = (*self, saved.input(0), saved.input(1));
        grad * match sum {
            _ if input == 0 => sum.of(order + 1, a, x),
            Sum::Series => {
                -sum.of(order, &(a + 1), x) - self.signed_factorial() / (a + 1).pow(order + 1)
            }
            Sum::Integral if order == 0 => (saved.output() * (x - a) + 1) / x,
            Sum::Integral => (saved.output() * (x - a) - sum.of(order - 1, a, x) * order) / x,
        }
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.vjp(input, tangent, saved)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let aligned = Mapped::aligned(inputs);
        apply(*self, &[&aligned[0], &aligned[1]])
    }
}

/// The nodes and weights for integrals from 0 to 1, by Newton's method on Legendre's polynomial.
fn gauss_legendre(count: u32) -> Vec<[f64; 2]> {
    const NEWTON_STEPS: usize = 5;
    let n = f64::from(count);
    let value_and_derivative = |t: f64| {
        let (before, value) = (1..count).map(f64::from).fold((1.0, t), |(before, value), k| {
            (value, ((2.0 * k + 1.0) * t * value - k * before) / (k + 1.0))
        });
        (value, n * (t * value - before) / (t * t - 1.0))
    };
    let node = |index: u32| {
        let t =
            (0..NEWTON_STEPS).fold((PI * (f64::from(index) + 0.75) / (n + 0.5)).cos(), |t, _| {
                let (value, derivative) = value_and_derivative(t);
                t - value / derivative
            });
        [0.5 * (1.0 + t), 1.0 / ((1.0 - t * t) * value_and_derivative(t).1.powi(2))]
    };
    (0..count).map(node).collect()
}

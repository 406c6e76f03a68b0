//! Other starting values for a parameter, as in `torch.nn.init`. For constants, use [`Param::set`].
//!
//! The fans are those of a weight `[outputs, inputs, ..taps]`. A ReLU's gain is √2.
//!
//! ```
//! use tapegrad::{nn, prelude::*};
//!
//! let rng = Generator::new(0, &Device::auto()?);
//! let layer = nn::Linear::new(64, 64, &rng);
//! nn::init::kaiming_normal(&layer.weight, 0.0, &rng);
//! # Ok::<(), tapegrad::Error>(())
//! ```

use std::f64::consts::FRAC_1_SQRT_2;

use crate::{Complex, DType, Device, Generator, Param, Tensor};

/// Sets every value to `value`.
#[track_caller]
pub fn constant(param: &Param, value: f64) {
    param.set(param.value().detach().full_like(value));
}

/// Uniform from `low` to `high`.
#[track_caller]
pub fn uniform(param: &Param, low: f64, high: f64, rng: &Generator) {
    let is_range = low <= high && (high - low).is_finite();
    check_value!(is_range, "uniform: {low} to {high} is not a range");
    let drawn =
        Tensor::rand_as(param.shape(), drawn_dtype(param), &beside(param, rng)) * (high - low);
    fill(
        param,
        if param.dtype().is_complex() { drawn + Complex::new(low, low) } else { drawn + low },
    );
}

/// Normal, with this mean and standard deviation.
#[track_caller]
pub fn normal(param: &Param, mean: f64, std: f64, rng: &Generator) {
    let is_valid = std >= 0.0 && (mean + std).is_finite();
    check_value!(is_valid, "normal: the mean is {mean} and std is {std}");
    fill(
        param,
        Tensor::randn_as(param.shape(), drawn_dtype(param), &beside(param, rng)) * std + mean,
    );
}

/// Uniform, with a standard deviation of `gain · √(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_uniform(param: &Param, gain: f64, rng: &Generator) {
    let [fan_in, fan_out] = fans("xavier_uniform", param);
    let bound = gain * (6.0 / (fan_in + fan_out)).sqrt();
    uniform(param, -bound, bound, rng);
}

/// Normal, with a standard deviation of `gain · √(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_normal(param: &Param, gain: f64, rng: &Generator) {
    let [fan_in, fan_out] = fans("xavier_normal", param);
    normal(param, 0.0, gain * (2.0 / (fan_in + fan_out)).sqrt(), rng);
}

/// Normal, with this mean and standard deviation, but only from `low` to `high`. As in PyTorch those are values, and not
/// numbers of deviations; its defaults are −2 and 2.
#[track_caller]
pub fn trunc_normal(param: &Param, mean: f64, std: f64, low: f64, high: f64, rng: &Generator) {
    const OP: &str = "trunc_normal";
    param.value().expect_real(OP);
    let is_valid = std > 0.0 && (mean + std).is_finite() && low < high;
    check_value!(
        is_valid,
        "{OP}: the mean is {mean}, std is {std}, and the range is {low} to {high}"
    );
    let chance = |bound: f64| 0.5 * libm::erfc(-bound * FRAC_1_SQRT_2);
    let [from, to] = [low, high].map(|bound| (bound - mean) / std);
    // Chances near 1 have few digits, so each value is found from its nearer tail.
    let [below, above] = [chance(from), chance(-to)];
    let mass = if from > 0.0 { chance(-from) - above } else { chance(to) - below };
    check_value!(
        mass > 1e-30,
        "{OP}: the range {low} to {high} holds almost none of the distribution"
    );
    let like = Tensor::zeros(param.shape(), &param.device());
    let (is_from_top, uniform) = like.coin_and_fine_uniform(OP, &beside(param, rng));
    let share = is_from_top.where_(1 - &uniform * 0.5, &uniform * 0.5);
    let rest = is_from_top.where_(&uniform * 0.5, 1 - &uniform * 0.5);
    let (lower, upper) = (share * mass + below, rest * mass + above);
    let deviations = lower.minimum(&upper).ndtri() * lower.lt(&upper).where_(std, -std);
    let [least, most] = [low.max(f32::MIN.into()), high.min(f32::MAX.into())];
    fill(param, (deviations + mean).clamp(least, most));
}

/// Which of a weight's sizes Kaiming's rule keeps the variance for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// Its inputs, and so that of the activations.
    In,
    /// Its outputs, and so that of the gradients.
    Out,
}

/// Uniform, with a standard deviation of `√(2 / ((1 + a²) · fan_in))`. `a` is the negative slope of
/// the rectifier that follows: 0 for a ReLU, and 1 for none.
#[track_caller]
pub fn kaiming_uniform(param: &Param, a: f64, rng: &Generator) {
    kaiming_uniform_with(param, a, Fan::In, rng);
}

/// [`kaiming_uniform`] for either fan, which is PyTorch's `mode`.
#[track_caller]
pub fn kaiming_uniform_with(param: &Param, a: f64, fan: Fan, rng: &Generator) {
    let bound = (3.0 * kaiming_variance("kaiming_uniform", param, a, fan)).sqrt();
    uniform(param, -bound, bound, rng);
}

/// Normal, with the standard deviation of [`kaiming_uniform`].
#[track_caller]
pub fn kaiming_normal(param: &Param, a: f64, rng: &Generator) {
    kaiming_normal_with(param, a, Fan::In, rng);
}

/// [`kaiming_normal`] for either fan, which is PyTorch's `mode`.
#[track_caller]
pub fn kaiming_normal_with(param: &Param, a: f64, fan: Fan, rng: &Generator) {
    normal(param, 0.0, kaiming_variance("kaiming_normal", param, a, fan).sqrt(), rng);
}

#[track_caller]
fn kaiming_variance(op: &str, param: &Param, a: f64, fan: Fan) -> f64 {
    2.0 / ((1.0 + a * a) * fans(op, param)[usize::from(fan == Fan::Out)])
}

/// `gain` times a random matrix whose rows, or columns if they are fewer, are orthonormal. All axes
/// but the first count as columns. The CPU computes it, in time cubic in the size.
#[track_caller]
pub fn orthogonal(param: &Param, gain: f64, rng: &Generator) {
    fans("orthogonal", param);
    param.value().expect_real("orthogonal");
    let (rows, columns) = (param.shape()[0], param.shape()[1..].iter().product::<usize>());
    let (count, len, cpu) = (rows.min(columns), rows.max(columns), Device::cpu());
    let drawn = Tensor::randn([count, len], &rng.on(&cpu)).to_doubles();
    let mut vectors = drawn.unwrap_or_else(|error| panic!("orthogonal: {error}"));
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for done in 0..count {
        let (unit, rest) = vectors[done * len..].split_at_mut(len);
        let length = dot(unit, unit).sqrt();
        unit.iter_mut().for_each(|x| *x /= length);
        for other in rest.chunks_exact_mut(len) {
            let along = dot(unit, other);
            other.iter_mut().zip(&*unit).for_each(|(x, unit)| *x -= along * unit);
        }
    }
    let matrix = Tensor::from_slice(&vectors, [count, len], &cpu) * gain;
    fill(param, if rows > columns { matrix.t() } else { matrix }.reshape(param.shape()));
}

/// A new parameter that is uniform within ±1/√`inputs`, as most of PyTorch's start.
#[track_caller]
pub(super) fn default_uniform(shape: &[usize], inputs: usize, rng: &Generator) -> Param {
    let bound = if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() };
    Param::new((Tensor::rand(shape, rng) - 0.5) * (2.0 * bound))
}

fn drawn_dtype(param: &Param) -> DType {
    param.dtype().with_floats_as(DType::F32)
}

fn beside(param: &Param, rng: &Generator) -> Generator {
    rng.on(param.array().device())
}

#[track_caller]
fn fill(param: &Param, values: Tensor) {
    let old = param.array();
    param.set(values.to_dtype(old.dtype()).to_device(old.device()));
}

#[track_caller]
fn fans(op: &str, param: &Param) -> [f64; 2] {
    let [outputs, inputs, taps @ ..] = param.shape() else {
        mistake!(Shape, "{op}: needs 2 or more axes, but the shape is {:?}", param.shape());
    };
    [inputs, outputs].map(|size| (size * taps.iter().product::<usize>()).max(1) as f64)
}

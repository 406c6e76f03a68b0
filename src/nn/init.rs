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

use crate::{Complex, DType, Device, Generator, Param, Tensor};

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

/// Uniform, with a standard deviation of `√(2 / ((1 + a²) · fan_in))`. `a` is the negative slope of
/// the rectifier that follows: 0 for a ReLU, and 1 for none.
#[track_caller]
pub fn kaiming_uniform(param: &Param, a: f64, rng: &Generator) {
    let bound = (3.0 * kaiming_variance("kaiming_uniform", param, a)).sqrt();
    uniform(param, -bound, bound, rng);
}

/// Normal, with the standard deviation of [`kaiming_uniform`].
#[track_caller]
pub fn kaiming_normal(param: &Param, a: f64, rng: &Generator) {
    normal(param, 0.0, kaiming_variance("kaiming_normal", param, a).sqrt(), rng);
}

#[track_caller]
fn kaiming_variance(op: &str, param: &Param, a: f64) -> f64 {
    2.0 / ((1.0 + a * a) * fans(op, param)[0])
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

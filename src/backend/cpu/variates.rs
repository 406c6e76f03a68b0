//! The draws that reject some of their attempts. Each has a Philox key of its own, whose counters are its attempts.
//! `gpu/shader/scalar/variates.wgsl` is its twin.

use std::f64::consts::{PI, TAU};

use bytemuck::cast_slice_mut;

use super::interpreter::Registers;
use super::random::philox;
use super::scalar::Real;
use crate::ir::Func;

/// Each succeeds at least three times in four.
const MAX_ATTEMPTS: u64 = 24;
/// The least rate that Hörmann's constants hold for.
const REJECTION_FROM: f64 = 10.0;

pub(super) fn draw<T: Real>(func: Func, out: &mut [u64], earlier: Registers, arguments: &[usize]) {
    let sampler = if func == Func::PoissonDraw { poisson } else { log_gamma };
    let (keys, parameters) = (earlier.get::<u64>(arguments[0]), earlier.get::<T>(arguments[1]));
    for (slot, (&key, &parameter)) in
        cast_slice_mut(out).iter_mut().zip(keys.iter().zip(parameters))
    {
        *slot = T::of(sampler(key, parameter.into()));
    }
}

/// Four values strictly between 0 and 1 for each attempt.
fn attempts(key: u64) -> impl Iterator<Item = [f64; 4]> {
    (0..MAX_ATTEMPTS).map(move |attempt| {
        philox(key, attempt).map(|bits| (f64::from(bits) + 0.5) / 2f64.powi(32))
    })
}

/// The logarithm of a gamma variate, after Marsaglia and Tsang (2000). Below a shape of 1, it draws for one more and
/// scales that down.
fn log_gamma(key: u64, shape: f64) -> f64 {
    let d = if shape < 1.0 { shape + 2.0 / 3.0 } else { shape - 1.0 / 3.0 };
    let accepted = attempts(key).find_map(|[radial, angular, test, scaling]| {
        let normal = (-2.0 * radial.ln()).sqrt() * (PI * (2.0 * angular - 1.0)).cos();
        let log_cube = 3.0 * (normal / (3.0 * d.sqrt())).ln_1p();
        (test.ln() < 0.5 * normal * normal - d * (log_cube.exp_m1() - log_cube))
            .then(|| if shape < 1.0 { log_cube + scaling.ln() / shape } else { log_cube })
    });
    accepted.unwrap_or(0.0) + d.ln()
}

/// By inversion for a small rate, and otherwise by Hörmann's transformed rejection (1993).
fn poisson(key: u64, rate: f64) -> f64 {
    if rate < REJECTION_FROM {
        let (mut count, mut chance) = (0.0, (-rate.max(0.0)).exp());
        let mut left = attempts(key).next().map_or(0.0, |[uniform, ..]| uniform) - chance;
        while left > 0.0 {
            count += 1.0;
            chance *= rate / count;
            left -= chance;
        }
        return count;
    }
    let b = 0.931 + 2.53 * rate.sqrt();
    let a = -0.059 + 0.02483 * b;
    let accepted = attempts(key).find_map(|[u, v, ..]| {
        let margin = u.min(1.0 - u);
        let count = ((2.0 * a / margin + b) * (u - 0.5) + rate + 0.43).floor();
        let height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
        let is_accepted = margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0)
            || count >= 0.0
                && (margin >= 0.013 || v <= margin)
                && height.ln() <= log_poisson(count, rate);
        is_accepted.then_some(count)
    });
    accepted.unwrap_or(rate.floor())
}

/// For a large count, Stirling's series leaves no large terms to cancel.
fn log_poisson(count: f64, rate: f64) -> f64 {
    if count < 1000.0 {
        return count * rate.ln() - rate - libm::lgamma(count + 1.0);
    }
    let excess = (rate - count) / count;
    count * (excess.ln_1p() - excess) - 0.5 * (TAU * count).ln() - 1.0 / (12.0 * count)
}

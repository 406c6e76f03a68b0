//! The modified Bessel functions, without their exponential growth or decay.

use std::f64::consts::TAU;

/// From here on, the terms of I's asymptotic series vanish before they start to grow.
const ASYMPTOTIC_FROM: f64 = 20.0;
/// The terms of K's integral are left out once they are this far below the first, as a logarithm.
const NEGLIGIBLE: f64 = 45.0;

/// exp(−x) · I(x), for an order of 0 or 1 and an x that is not negative.
pub fn scaled_i(order: f64, x: f64) -> f64 {
    if x < ASYMPTOTIC_FROM {
        return series(|k| 0.25 * x * x / (k * (k + order))) * (0.5 * x).powf(order) * (-x).exp();
    }
    series(|k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k) / x) / TAU.sqrt() / x.sqrt()
}

/// The sum of 1 and the terms after it, given the ratio of the `k`th to the one before.
fn series(ratio: impl Fn(f64) -> f64) -> f64 {
    let terms = (1..).scan(1.0, |term, k| {
        *term *= ratio(f64::from(k));
        Some(*term)
    });
    1.0 + terms.take_while(|term: &f64| term.abs() > f64::EPSILON / 8.0).sum::<f64>()
}

/// exp(x) · K(x), which is the integral of exp(x − x cosh t) · cosh(order · t) from 0. The trapezoid rule converges
/// on that exponentially.
pub fn scaled_k(order: f64, x: f64) -> f64 {
    if !(x > 0.0 && x.is_finite()) {
        return x.abs().recip() + x.min(0.0).sqrt();
    }
    let step = (0.5 / x.sqrt()).min(0.2);
    let terms = (1..).map(|k| f64::from(k) * step).map_while(|t| {
        let decay = 2.0 * (x.sqrt() * (0.5 * t).sinh()).powi(2);
        (decay < NEGLIGIBLE).then(|| (-decay).exp() * (order * t).cosh())
    });
    step * (0.5 + terms.sum::<f64>())
}

//! The scaled error function, and the inverses.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

/// Up to here, erfc is not subnormal.
const ASYMPTOTIC_FROM: f64 = 26.0;
const ASYMPTOTIC_TERMS: i32 = 7;
/// Each doubles the digits, from the two and a half of the first guess.
const NEWTON_STEPS: usize = 4;

/// exp(x²) · erfc(x)
pub fn erfcx(x: f64) -> f64 {
    if x >= ASYMPTOTIC_FROM {
        let terms = (1..=ASYMPTOTIC_TERMS).rev();
        return terms.fold(1.0, |sum, k| 1.0 - sum * (f64::from(k) - 0.5) / x / x)
            * 0.5
            * FRAC_2_SQRT_PI
            / x;
    }
    // The exponential would magnify the rounding of the square.
    let (square, rounded) = (x * x, (x * x).exp() * libm::erfc(x));
    if rounded.is_finite() { rounded * (1.0 + x.mul_add(x, -square)) } else { rounded }
}

pub fn erfinv(x: f64) -> f64 {
    inverse(x.abs(), 1.0 - x.abs()).copysign(x)
}

/// The inverse of the normal distribution function.
pub fn ndtri(p: f64) -> f64 {
    let centred = 2.0 * p - 1.0;
    SQRT_2 * inverse(centred.abs(), 2.0 * p.min(1.0 - p)).copysign(centred)
}

/// The z ≥ 0 with this `erf` and this `erfc`. The smaller of the two decides it.
fn inverse(erf: f64, erfc: f64) -> f64 {
    if erf < 0.5 {
        let step = |z: f64, _| z - (libm::erf(z) - erf) * (z * z).exp() / FRAC_2_SQRT_PI;
        return (0..NEWTON_STEPS).fold((erf + PI / 12.0 * erf.powi(3)) / FRAC_2_SQRT_PI, step);
    }
    if erfc == 0.0 {
        return f64::INFINITY;
    }
    // Winitzki's guess, and then steps on the logarithm, which is nearly a parabola.
    const WINITZKI: f64 = 0.147;
    let logarithm = (erfc * (1.0 + erf)).ln();
    let middle = 2.0 / (PI * WINITZKI) + 0.5 * logarithm;
    let guess = ((middle * middle - logarithm / WINITZKI).sqrt() - middle).sqrt();
    (0..NEWTON_STEPS).fold(guess, |z, _| {
        let scaled = erfcx(z);
        z + (scaled.ln() - z * z - erfc.ln()) * scaled / FRAC_2_SQRT_PI
    })
}

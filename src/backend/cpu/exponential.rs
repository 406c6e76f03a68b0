//! The exponential of an f32, without the branches and tables that keep libm's from vectorising.

use std::f32::consts::LOG2_E;

/// A sum with this is rounded to a whole number, which its lowest bits then hold.
const ROUNDER: f32 = (3 << 22) as f32;
/// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
/// Beyond these, exponentials round to zero and to infinity.
const LOWEST: f32 = -104.0;
const HIGHEST: f32 = 89.0;
/// Beyond this, tanh rounds to 1.
const TANH_FLAT: f32 = 10.0;

/// Off by at most about an ulp, denormal results included.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Masked scores are common, and some processors take long over a product that underflows.
    let vanishes = x < LOWEST;
    let x = if vanishes { 0.0 } else { x };
    let (exponent, excess) = split(if x > HIGHEST { HIGHEST } else { x });
    // In two steps, since the whole power may be out of range where the result is not.
    let half = exponent >> 1;
    let result = (1.0 + excess) * power_of_two(half) * power_of_two(exponent.wrapping_sub(half));
    if vanishes { 0.0 } else { result }
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let size = if x.abs() > TANH_FLAT { TANH_FLAT } else { x.abs() };
    let (exponent, excess) = split(2.0 * size);
    let power = power_of_two(exponent);
    let expm1 = power * excess + (power - 1.0);
    (expm1 / (expm1 + 2.0)).copysign(x)
}

/// `n` and `y` such that eˣ = 2ⁿ · (1 + y).
#[inline(always)]
fn split(x: f32) -> (i32, f32) {
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = (x - n * LN_2_HIGH) - n * LN_2_LOW;
    // Taylor's series, whose next term is under 6e-9. Pairs of terms keep the chain short.
    let square = r * r;
    let late = (1.0 / 24.0 + r * (1.0 / 120.0)) + square * (1.0 / 720.0 + r * (1.0 / 5040.0));
    let excess = r + square * ((0.5 + r * (1.0 / 6.0)) + square * late);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, excess)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over floats of every size and both signs, with NaN and the infinities.
    fn assert_within_ulps(ulps: f64, actual: fn(f32) -> f32, exact: fn(f64) -> f64) {
        let edges = [f32::INFINITY, f32::NEG_INFINITY, -0.0, 88.722_83, 88.722_84, -103.97];
        for x in (0..=u32::MAX).step_by(1021).map(f32::from_bits).chain(edges) {
            let (actual, exact) = (actual(x), exact(x.into()));
            let rounded = exact as f32;
            let ulp = f64::from(rounded.abs().next_up() - rounded.abs());
            let is_close = match rounded.is_normal() || rounded.is_subnormal() {
                true => (f64::from(actual) - exact).abs() <= ulps * ulp,
                false => actual.to_bits() == rounded.to_bits() || actual.is_nan() && x.is_nan(),
            };
            assert!(is_close, "{actual:e}, not {exact:e}, at {x:e}");
        }
    }

    #[test]
    fn both_are_accurate_everywhere() {
        assert_within_ulps(1.1, exp, f64::exp);
        assert_within_ulps(2.5, tanh, f64::tanh);
    }
}

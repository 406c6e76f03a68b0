//! The derivatives of log Γ. `gpu/shader/scalar/special.wgsl` is its twin.

/// Terms that are summed before the Euler–Maclaurin formula takes over.
const DIRECT_TERMS: i32 = 16;
/// B₂ⱼ / (2j)!, from j = 1.
const BERNOULLI: [f64; 7] = [
    1.0 / 12.0,
    -1.0 / 720.0,
    1.0 / 30_240.0,
    -1.0 / 1_209_600.0,
    1.0 / 47_900_160.0,
    -691.0 / 1_307_674_368_000.0,
    1.0 / 74_724_249_600.0,
];

/// The derivative of log Γ of order `n + 1`, which is (−1)ⁿ⁺¹ n! ζ(n + 1, x).
pub fn polygamma(n: i32, x: f64) -> f64 {
    let (s, fraction) = (n + 1, x - x.floor());
    let sign = if s % 2 == 0 { 1.0 } else { -1.0 };
    let zeta = if x >= 0.0 || x.is_nan() {
        hurwitz_zeta(s, x)
    } else if fraction == 0.0 && sign < 0.0 {
        // The two sides of this pole differ in sign.
        f64::NAN
    } else {
        // The terms with a negative base are those from 1 − fraction, less those from 1 − x.
        hurwitz_zeta(s, fraction)
            + sign * (hurwitz_zeta(s, x.floor() + 1.0 - x) - hurwitz_zeta(s, 1.0 - x))
    };
    (2..=n).map(f64::from).product::<f64>() * sign * zeta
}

/// Σ (x + k)⁻ˢ over k from 0. For s = 1, where that diverges, it is −ψ(x).
fn hurwitz_zeta(s: i32, x: f64) -> f64 {
    let (w, order) = (x + f64::from(DIRECT_TERMS), f64::from(s));
    let integral = if s == 1 { -w.ln() } else { w.powi(1 - s) / (order - 1.0) };
    let (mut sum, mut derivative) = (0.5 * w.powi(-s), order * w.powi(-s - 1));
    for (j, coefficient) in (1..).zip(BERNOULLI) {
        sum += coefficient * derivative;
        derivative *= f64::from((s + 2 * j - 1) * (s + 2 * j)) / (w * w);
    }
    (1..DIRECT_TERMS).rev().fold(sum + integral, |sum, k| sum + (x + f64::from(k)).powi(-s))
        + x.powi(-s)
}

// The error and gamma functions. Each polynomial is a least-squares fit on Chebyshev nodes.

// Its coefficients, from the constant term up.
alias Polynomial = array<f32, 12>;

fn polynomial(p: Polynomial, t: f32) -> f32 {
    var sum = p[11];
    @unroll for (var i = 1u; i < 12u; i++) {
        sum = sum * t + p[11u - i];
    }
    return sum;
}

// erfc(z) for z ≥ 0. The caller squares z, since it may be able to do so with less rounding.
fn error_tail(z: f32, square: f32) -> f32 {
    // erfc(z) = t · exp(p(2t − 1) − z²) with t = 2 / (2 + z). p is within 6e-8 for every z whose
    // erfc an f32 can hold.
    const P = array(
        0.000289175986, -0.000123463307, -0.002047718, 0.00170082731, 0.00872692368,
        -0.00985353057, -0.0468823457, 0.0473415376, 0.672642703, -0.671794061,
    );
    let t = 2.0 * guarded_recip(2.0 + z);
    var p = 0.0;
    @unroll for (var i = 0u; i < 10u; i++) {
        p = p * (2.0 * t - 1.0) + P[i];
    }
    return t * exp_f32(p - square);
}

fn erfc_f32(x: f32) -> f32 {
    let tail = error_tail(abs(x), x * x);
    return select(tail, 2.0 - tail, x < 0.0);
}

// exp(x²) · erfc(x)
fn erfcx_f32(x: f32) -> f32 {
    const ASYMPTOTIC_FROM = 10.0;
    let r = guarded_recip(abs(x));
    let q = 0.5 * r * r;
    let far = 0.564189584 * r * (1.0 - q * (1.0 - 3.0 * q * (1.0 - 5.0 * q)));
    let of_magnitude = select(far, error_tail(abs(x), 0.0), lt_f32(abs(x), ASYMPTOTIC_FROM) == 1);
    // The square in two parts, since the exponential magnifies its rounding.
    let high = from_bits(bitcast<u32>(max(x, -ASYMPTOTIC_FROM)) & 0xfffff000u);
    let growth = exp_f32(high * high) * exp_f32((max(x, -ASYMPTOTIC_FROM) - high) * (x + high));
    let reflected = select(infinity(), 2.0 * growth - of_magnitude, x > -ASYMPTOTIC_FROM);
    return select(of_magnitude, reflected, lt_f32(x, 0.0) == 1);
}

fn erf_f32(x: f32) -> f32 {
    // erf(x) = x · p(x²) up to x = 1, within 2e-9.
    const P = array(
        7.84725917e-05, -0.000800818933, 0.00518809889, -0.0268536911,
        0.112835822, -0.376126256, 1.12837917,
    );
    var p = 0.0;
    @unroll for (var i = 0u; i < 7u; i++) {
        p = p * (x * x) + P[i];
    }
    return select(with_sign_of(x, 1.0 - error_tail(abs(x), x * x)), x * p, lt_f32(abs(x), 1.0) == 1);
}

fn normal_cdf(x: f32) -> f32 {
    let tail = 0.5 * error_tail(abs(x) * 0.70710678, 0.5 * x * x);
    return select(1.0 - tail, tail, x < 0.0);
}

fn gelu_f32(x: f32) -> f32 { return x * normal_cdf(x); }
fn gelu_derivative_f32(x: f32) -> f32 { return normal_cdf(x) + x * (0.39894228 * exp_f32(-0.5 * x * x)); }

// log Γ(x) / ((x − 1)(x − 2)) for x from 1 to 3, within 1e-8. The zeros are left to the caller.
fn lgamma_over_zeros(x: f32) -> f32 {
    const P = array(
        1.81017317e-05, -3.8590676e-05, 2.38531285e-05, -5.28120157e-05, 0.000191768766,
        -0.000425181432, 0.000912581291, -0.00210223072, 0.00499899863, -0.0123849453,
        0.0329649877, -0.100317275, 0.422784335,
    );
    var p = 0.0;
    @unroll for (var i = 0u; i < 13u; i++) {
        p = p * (x - 2.0) + P[i];
    }
    return p;
}

fn lgamma_of_positive(x: f32) -> f32 {
    const STIRLING_FROM = 8.0;
    const HALF_LOG_TAU = 0.918938533205;
    if x >= STIRLING_FROM {
        let r = 1.0 / x;
        let series = r * (1.0 / 12.0 + r * r * (-1.0 / 360.0 + r * r / 1260.0));
        return (x - 0.5) * (log(x) - 1.0) + (HALF_LOG_TAU - 0.5 + series);
    }
    if x < 1.0 {
        return x * (x - 1.0) * lgamma_over_zeros(x + 1.0) - log_f32(x);
    }
    var y = x;
    var factors = 1.0;
    @unroll for (var i = 3u; i < 8u; i++) {
        factors = select(factors, factors * (y - 1.0), y > 3.0);
        y = select(y, y - 1.0, y > 3.0);
    }
    return (y - 1.0) * (y - 2.0) * lgamma_over_zeros(y) + log_f32(factors);
}

fn lgamma_f32(x: f32) -> f32 {
    var value = lgamma_of_positive(abs(x));
    if x < 0.0 {
        // Γ(x) Γ(−x) = −π / (x sin πx)
        value = log_f32(guarded_div(PI, abs(sin_f32(PI * (x - round(x)))))) - log_f32(-x) - value;
    }
    return select(abs_f32(x), select(value, infinity(), x <= 0.0 && x == floor(x)), is_finite(x));
}

// Σ (x + k)⁻ˢ over k from 0, by the Euler–Maclaurin formula. For s = 1 it is −ψ(x).
fn hurwitz_zeta(s: f32, x: f32) -> f32 {
    const DIRECT_TERMS = 8u;
    // B₂ⱼ / (2j)!, from j = 1.
    const BERNOULLI = array(1.0 / 12.0, -1.0 / 720.0, 1.0 / 30240.0, -1.0 / 1209600.0);
    let w = x + f32(DIRECT_TERMS);
    let power = whole_power(w, 1.0 - s);
    let r = guarded_recip(w);
    var sum = 0.5 * power * r;
    var derivative = s * power * r * r;
    @unroll for (var j = 0u; j < 4u; j++) {
        sum += BERNOULLI[j] * derivative;
        derivative *= (s + f32(2u * j + 1u)) * (s + f32(2u * j + 2u)) * r * r;
    }
    sum += select(power / (s - 1.0), -guarded_log(w), s == 1.0);
    for (var k = DIRECT_TERMS; k > 0u; k--) {
        sum += whole_power(select(x + f32(k - 1u), x, k == 1u), -s);
    }
    return sum;
}

// ψ(x) for x from 1 to 2. Its one positive zero lies there, where a sum would cancel.
fn digamma_near_zero(x: f32) -> f32 {
    // The zero is this f32, and a fraction of its last place.
    const ZERO = 0x1.762d86p0f;
    const ZERO_FRACTION = 0.104338763;
    const P = array(
        0.0107918884, -0.0163652947, 0.0171836766, -0.0257915393, 0.0408351405, -0.0620551142,
        0.0949859979, -0.148398921, 0.240542495, -0.423627496, 0.951055876,
    );
    var p = 0.0;
    @unroll for (var i = 0u; i < 11u; i++) {
        p = p * (x - 1.5) + P[i];
    }
    return (f32(bitcast<i32>(x) - bitcast<i32>(ZERO)) - ZERO_FRACTION) * 0x1p-23f * p;
}

// The derivative of log Γ of order n + 1. `cpu/special/gamma.rs` is its twin, and explains it.
fn polygamma_f32(n: f32, x: f32) -> f32 {
    if n == 0.0 && le_f32(1.0, x) + le_f32(x, 2.0) == 2 {
        return digamma_near_zero(x);
    }
    let s = n + 1.0;
    let parity = select(-1.0, 1.0, u32(s) % 2u == 0u);
    var zeta = hurwitz_zeta(s, select(x, x - floor(x), x < 0.0));
    if x < 0.0 {
        zeta += parity * (hurwitz_zeta(s, ceil(x) - x + f32(x == ceil(x))) - hurwitz_zeta(s, 1.0 - x));
        zeta = only_if(is_finite(x) && (x != floor(x) || parity > 0.0), zeta);
    }
    for (var factor = 2.0; factor < s; factor += 1.0) {
        zeta *= factor;
    }
    return only_if(!is_nan(x), parity * zeta);
}

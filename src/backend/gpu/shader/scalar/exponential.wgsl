// Exponentials, logarithms, powers, and the hyperbolic functions and activations made of them.

const LN_2 = 0.69314718056;
// Above this, x² ± 1 rounds to x².
const DWARFS_ONE = 0x1p13f;

fn exp_f32(x: f32) -> f32 { return select(guarded_exp(x), x, is_nan(x)); }

fn expm1_f32(x: f32) -> f32 {
    const FACTORIALS = array(362880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0);
    var series = 1.0 / FACTORIALS[0];
    @unroll for (var i = 1u; i < 9u; i++) {
        series = series * x + 1.0 / FACTORIALS[i];
    }
    return select(exp_f32(x) - 1.0, x * series, lt_f32(abs(x), 0.5) == 1);
}

// log(1 + x) = 2 atanh(x / (2 + x)), for x from −0.4 to 0.6.
fn log1p_near_zero(x: f32) -> f32 {
    let s = x * guarded_recip(2.0 + x);
    let q = s * s;
    let series =
        1.0 + q * (1.0 / 3.0 + q * (1.0 / 5.0 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q / 11.0))));
    return 2.0 * s * series;
}

fn log_f32(x: f32) -> f32 {
    let near_one = lt_f32(0.6, x) + lt_f32(x, 1.6) == 2;
    return select(select(guarded_log(x), log1p_near_zero(x - 1.0), near_one), x, is_nan(x));
}

fn log1p_f32(x: f32) -> f32 {
    let near_zero = lt_f32(-0.4, x) + lt_f32(x, 0.6) == 2;
    return select(select(guarded_log(1.0 + x), log1p_near_zero(x), near_zero), x, is_nan(x));
}

// log(exp(a) + exp(b))
fn log_add(a: f32, b: f32) -> f32 {
    let larger = maximum_f32(a, b);
    return select(larger, larger + log1p_f32(exp_f32(min(a, b) - larger)), is_finite(larger));
}

fn log2_f32(x: f32) -> f32 { return logarithm_to_base(2.0, 1.0 / LN_2, x); }
fn log10_f32(x: f32) -> f32 { return logarithm_to_base(10.0, 0.434294481903, x); }

// Whole where x is a power of the base, so that a floor of it counts digits.
fn logarithm_to_base(base: f32, scale: f32, x: f32) -> f32 {
    let rough = log_f32(x) * scale;
    let whole = round(rough);
    if lt_f32(abs(rough - whole), 1e-4) == 1 && whole_power(base, whole) == x {
        return whole;
    }
    return rough;
}

fn whole_power(base: f32, exponent: f32) -> f32 {
    var power = 1.0;
    var square = select(base, div_f32(1.0, base), exponent < 0.0);
    for (var bits = u32(abs(exponent)); bits != 0u; bits >>= 1u) {
        power = select(power, power * square, (bits & 1u) == 1u);
        square *= square;
    }
    return power;
}

fn pow_f32(base: f32, exponent: f32) -> f32 {
    // Each product rounds, unless the base is 2.
    let most_by_products = select(32.0, 127.0, base == 2.0);
    let whole = eq_f32(trunc_f32(exponent), exponent) == 1;
    if whole && abs(exponent) <= most_by_products {
        return whole_power(base, exponent);
    }
    if lt_f32(base, 0.0) == 1 && is_finite(base) && !whole {
        return nan();
    }
    let magnitude = select(exp_f32(exponent * log_f32(abs(base))), 1.0, eq_f32(abs(base), 1.0) == 1);
    let odd = whole && trunc_f32(exponent * 0.5) != exponent * 0.5;
    return select(magnitude, with_sign_of(base, magnitude), odd);
}

// exp(|x|) / 2, which overflows only where its result does.
fn half_exponential(x: f32) -> f32 { return exp_f32(abs(x) - LN_2); }

fn sinh_f32(x: f32) -> f32 {
    let e = expm1_f32(abs(x));
    return with_sign_of(x, select(half_exponential(x), 0.5 * (e + e / (e + 1.0)), lt_f32(abs(x), 20.0) == 1));
}

fn cosh_f32(x: f32) -> f32 {
    let e = exp_f32(abs(x));
    return select(half_exponential(x), 0.5 * (e + 1.0 / e), lt_f32(abs(x), 20.0) == 1);
}

fn tanh_f32(x: f32) -> f32 {
    // Below this, tanh(x) = x + x³ · p(x²). p is a least-squares fit on Chebyshev nodes, within 3e-9.
    const NEAR_ZERO = 0.6f;
    let q = x * x;
    let p = -0.333332975 + q * (0.133319153 + q * (-0.053783293 + q * (0.0207946177 - q * 0.0058939453)));
    let near = abs(x) + abs(x) * q * p;
    let far = 1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0);
    // NaN counts as near, and passes through the polynomial.
    let beyond = magnitude_bits(x) - bitcast<u32>(NEAR_ZERO);
    return with_sign_of(x, select(near, far, beyond <= infinity_bits() - bitcast<u32>(NEAR_ZERO)));
}

fn asinh_f32(x: f32) -> f32 {
    let moderate = log1p_f32(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
    return with_sign_of(x, select(moderate, guarded_log(abs(x)) + LN_2, lt_f32(DWARFS_ONE, abs(x)) == 1));
}

fn acosh_f32(x: f32) -> f32 {
    let excess = x - 1.0;
    let moderate = log1p_f32(excess + guarded_sqrt(excess * (x + 1.0)));
    return only_if(le_f32(1.0, x) == 1, select(moderate, guarded_log(x) + LN_2, x > DWARFS_ONE));
}

fn atanh_f32(x: f32) -> f32 {
    let magnitude = 0.5 * log1p_f32(guarded_div(2.0 * abs(x), 1.0 - abs(x)));
    return only_if(le_f32(abs(x), 1.0) == 1, with_sign_of(x, magnitude));
}

fn sigmoid_f32(x: f32) -> f32 { return guarded_recip(1.0 + exp_f32(-x)); }

fn silu_f32(x: f32) -> f32 { return x * sigmoid_f32(x); }

fn silu_derivative_f32(x: f32) -> f32 {
    let gate = sigmoid_f32(x);
    return gate * (1.0 + x * (1.0 - gate));
}

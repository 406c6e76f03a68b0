// The scalar functions of `ir::Func`, named function_type. Comparisons give 0 or 1.
//
// Drivers assume that NaN never occurs, and their own transcendental functions bound only the
// absolute error. So NaN is found by its bits, and small results have formulas of their own.

const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;
const SIGN_BIT = 0x80000000u;

// A call hides the value from constant evaluation, which rejects NaN and infinity.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn nan() -> f32 { return from_bits(NAN_BITS); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & ~SIGN_BIT; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > INFINITY_BITS; }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < INFINITY_BITS; }
fn ordered(a: f32, b: f32) -> bool { return !is_nan(a) & !is_nan(b); }
fn with_sign_of(x: f32, magnitude: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(x) & SIGN_BIT));
}

// For exponents from −126 to 127.
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>((exponent + 127) << 23u); }

// Saturates, and takes NaN to 0. WGSL's own conversion stops short of the largest i32.
fn to_i32(x: f32) -> i32 { return select(select(i32(x), 0x7fffffff, x >= 0x1p31f), 0, is_nan(x)); }

fn neg_i32(x: i32) -> i32 { return -x; }
fn abs_i32(x: i32) -> i32 { return abs(x); }
fn sign_i32(x: i32) -> i32 { return sign(x); }
fn relu_i32(x: i32) -> i32 { return max(x, 0); }
fn add_i32(a: i32, b: i32) -> i32 { return a + b; }
fn sub_i32(a: i32, b: i32) -> i32 { return a - b; }
fn mul_i32(a: i32, b: i32) -> i32 { return a * b; }
fn maximum_i32(a: i32, b: i32) -> i32 { return max(a, b); }
fn minimum_i32(a: i32, b: i32) -> i32 { return min(a, b); }
fn eq_i32(a: i32, b: i32) -> i32 { return i32(a == b); }
fn ne_i32(a: i32, b: i32) -> i32 { return i32(a != b); }
fn lt_i32(a: i32, b: i32) -> i32 { return i32(a < b); }
fn le_i32(a: i32, b: i32) -> i32 { return i32(a <= b); }
fn where_i32(condition: i32, a: i32, b: i32) -> i32 { return select(b, a, condition != 0); }

fn neg_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ SIGN_BIT); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn sign_f32(x: f32) -> f32 { return f32(lt_f32(0.0, x) - lt_f32(x, 0.0)); }
fn rsqrt_f32(x: f32) -> f32 { return inverseSqrt(x); }
fn relu_f32(x: f32) -> f32 { return maximum_f32(x, 0.0); }
fn add_f32(a: f32, b: f32) -> f32 { return a + b; }
fn sub_f32(a: f32, b: f32) -> f32 { return a - b; }
fn mul_f32(a: f32, b: f32) -> f32 { return a * b; }
fn maximum_f32(a: f32, b: f32) -> f32 { return select(nan(), max(a, b), ordered(a, b)); }
fn minimum_f32(a: f32, b: f32) -> f32 { return select(nan(), min(a, b), ordered(a, b)); }
fn eq_f32(a: f32, b: f32) -> i32 { return i32(ordered(a, b) & (a == b)); }
fn ne_f32(a: f32, b: f32) -> i32 { return 1 - eq_f32(a, b); }
fn lt_f32(a: f32, b: f32) -> i32 { return i32(ordered(a, b) & (a < b)); }
fn le_f32(a: f32, b: f32) -> i32 { return i32(ordered(a, b) & (a <= b)); }
fn where_f32(condition: i32, a: f32, b: f32) -> f32 { return select(b, a, condition != 0); }

// NVIDIA multiplies by a rounded reciprocal, so that x / x can miss 1, and is 0 above 2¹²⁶.
// Scaling and one step of Newton's method mend both.
fn div_f32(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, abs(b) > 0x1p126f);
    let dividend = a * scale;
    let divisor = b * scale;
    let rough = dividend / divisor;
    return refined(rough, fma(-rough, divisor, dividend), 1.0 / divisor);
}

fn sqrt_f32(x: f32) -> f32 {
    let rough = sqrt(x);
    return refined(rough, fma(-rough, rough, x), 0.5 / rough);
}

fn refined(rough: f32, residual: f32, slope: f32) -> f32 {
    let better = fma(residual, slope, rough);
    return select(rough, better, is_finite(better) & (rough != 0.0));
}

fn exp_f32(x: f32) -> f32 { return select(exp(x), x, is_nan(x)); }

fn expm1_f32(x: f32) -> f32 {
    const LAST_TERM = 9u;
    var series = 1.0;
    @unroll for (var i = 0u; i < 8u; i++) {
        series = 1.0 + series * x * (1.0 / f32(LAST_TERM - i));
    }
    return select(exp_f32(x) - 1.0, x * series, lt_f32(abs(x), 0.5) == 1);
}

fn log_f32(x: f32) -> f32 {
    // log(x) = 2 atanh((x − 1) / (x + 1))
    let s = (x - 1.0) / (x + 1.0);
    let q = s * s;
    let series =
        1.0 + q * (1.0 / 3.0 + q * (1.0 / 5.0 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q / 11.0))));
    let near_one = lt_f32(0.6, x) + lt_f32(x, 1.6) == 2;
    return select(select(log(x), 2.0 * s * series, near_one), x, is_nan(x));
}

fn tanh_f32(x: f32) -> f32 {
    let e = expm1_f32(-2.0 * abs(x));
    return with_sign_of(x, e / (e + 2.0));
}

fn sigmoid_f32(x: f32) -> f32 {
    let e = exp_f32(-abs(x));
    return select(e, 1.0, x >= 0.0) / (1.0 + e);
}

fn silu_f32(x: f32) -> f32 { return x * sigmoid_f32(x); }

fn silu_slope_f32(x: f32) -> f32 {
    let gate = sigmoid_f32(x);
    return gate * (1.0 + x * (1.0 - gate));
}

fn normal_cdf(x: f32) -> f32 {
    // erfc(z) = t · exp(p(2t − 1) − z²) with t = 2 / (2 + z). p is a least-squares fit on
    // Chebyshev nodes, within 6e-8 for every z whose erfc an f32 can hold.
    const P = array(
        0.000289175986, -0.000123463307, -0.002047718, 0.00170082731, 0.00872692368,
        -0.00985353057, -0.0468823457, 0.0473415376, 0.672642703, -0.671794061,
    );
    let t = 2.0 / (2.0 + abs(x) * 0.70710678);
    var p = 0.0;
    @unroll for (var i = 0u; i < 10u; i++) {
        p = p * (2.0 * t - 1.0) + P[i];
    }
    let tail = 0.5 * t * exp_f32(p - 0.5 * x * x);
    return select(1.0 - tail, tail, x < 0.0);
}

fn gelu_f32(x: f32) -> f32 { return x * normal_cdf(x); }
fn gelu_slope_f32(x: f32) -> f32 { return normal_cdf(x) + x * (0.39894228 * exp_f32(-0.5 * x * x)); }

fn pow_f32(base: f32, exponent: f32) -> f32 {
    const MOST_BY_PRODUCTS = 32.0;
    let whole = eq_f32(trunc(exponent), exponent) == 1;
    if whole && abs(exponent) <= MOST_BY_PRODUCTS {
        var power = 1.0;
        var square = select(base, div_f32(1.0, base), exponent < 0.0);
        for (var bits = u32(abs(exponent)); bits != 0u; bits >>= 1u) {
            power = select(power, power * square, (bits & 1u) == 1u);
            square *= square;
        }
        return power;
    }
    if lt_f32(base, 0.0) == 1 && is_finite(base) && !whole {
        return nan();
    }
    let magnitude = select(exp_f32(exponent * log_f32(abs(base))), 1.0, eq_f32(abs(base), 1.0) == 1);
    let odd = whole && trunc(exponent * 0.5) != exponent * 0.5;
    return select(magnitude, with_sign_of(base, magnitude), odd);
}

// sin(|x| + quarters · π/2). The argument is reduced in integers, after Payne and Hanek, so any
// finite x keeps its accuracy.
fn sine_of_magnitude(x: f32, quarters: u32) -> f32 {
    var quadrant = quarters;
    var r = abs(x);
    if r > 0.78539816 {
        // A word of zeros, then the fraction bits of 2/π.
        var two_over_pi = array(
            0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
            0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
        );
        let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
        // Earlier bits would add only whole turns.
        let skipped = (magnitude_bits(x) >> 23u) - 120u;
        var window: array<u32, 3>;
        @unroll for (var i = 0u; i < 3u; i++) {
            let word = skipped / 32u + i;
            let shift = skipped % 32u;
            window[i] = (two_over_pi[word] << shift)
                | (two_over_pi[word + 1u] >> 1u >> (31u - shift));
        }
        let middle = wide_product(mantissa, window[1]);
        let low = middle.x + wide_product(mantissa, window[2]).y;
        // Two bits of quadrant, then the fraction of a quarter turn.
        let high = mantissa * window[0] + middle.y + u32(low < middle.x);
        quadrant += (high + 0x20000000u) >> 30u;
        let fraction = f32(bitcast<i32>((high << 2u) | (low >> 30u))) + f32(low << 2u) * 0x1p-32f;
        r = fraction * (1.57079632679 * 0x1p-32);
    }
    let q = r * r;
    let sine = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0)));
    let cosine =
        1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0 - q / 3628800.0))));
    let value = select(sine, cosine, (quadrant & 1u) == 1u);
    return select(nan(), select(value, -value, (quadrant & 2u) == 2u), is_finite(x));
}

fn sin_f32(x: f32) -> f32 { return sine_of_magnitude(x, select(0u, 2u, x < 0.0)); }
fn cos_f32(x: f32) -> f32 { return sine_of_magnitude(x, 1u); }

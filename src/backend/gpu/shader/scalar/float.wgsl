// Arithmetic on f32. In this folder a function of `ir::Func` is named function_type, and
// comparisons give 0 or 1.
//
// Drivers assume that NaN and infinity never occur, and their own transcendental functions bound only
// the absolute error. So those are found by their bits, and small results have formulas of their own.

const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;
const LOWEST_BITS = 0xff7fffffu;
const SIGN_BIT = 0x80000000u;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn infinity() -> f32 { return from_bits(opaque_bits(INFINITY_BITS)); }
fn nan() -> f32 { return from_bits(opaque_bits(NAN_BITS)); }
// A row max starts here. It is finite, so that subtracting it from itself gives 0, and from −∞ gives −∞.
fn lowest() -> f32 { return from_bits(opaque_bits(LOWEST_BITS)); }
// Write this for v[lane], unless `lane` is a constant. FXC picks a float by a dot product with a row of the
// identity, so an infinity or a NaN in another lane would spoil it.
fn lane_of(v: vec4f, lane: u32) -> f32 { return from_bits(bitcast<vec4u>(v)[lane]); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & ~SIGN_BIT; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > infinity_bits(); }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < infinity_bits(); }
fn ordered(a: f32, b: f32) -> bool { return !is_nan(a) & !is_nan(b); }
fn with_sign_of(x: f32, magnitude: f32) -> f32 {
    return bitcast<f32>(magnitude_bits(magnitude) | (bitcast<u32>(x) & SIGN_BIT));
}

// For exponents from −126 to 127.
fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>((exponent + 127) << 23u); }

fn neg_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ SIGN_BIT); }
fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_bits(x)); }
fn sign_f32(x: f32) -> f32 { return f32(lt_f32(0.0, x) - lt_f32(x, 0.0)); }
fn floor_f32(x: f32) -> f32 { return select(x, floor(x), is_finite(x)); }
fn ceil_f32(x: f32) -> f32 { return select(x, ceil(x), is_finite(x)); }
fn round_f32(x: f32) -> f32 { return select(x, round(x), is_finite(x)); }
fn trunc_f32(x: f32) -> f32 { return select(x, trunc(x), is_finite(x)); }
fn rsqrt_f32(x: f32) -> f32 { return guarded_rsqrt(x); }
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

// `x`, or NaN where it is outside a function's domain.
fn only_if(is_defined: bool, x: f32) -> f32 { return select(nan(), x, is_defined); }

// Integers in this order sort as the values do, with NaN last and both zeros equal.
fn sort_key_f32(x: f32) -> i32 {
    let magnitude = i32(min(magnitude_bits(x), infinity_bits() + 1u));
    return select(magnitude, -magnitude, bitcast<u32>(x) >= SIGN_BIT && !is_nan(x));
}

// NVIDIA multiplies by a rounded reciprocal, so that x / x can miss 1, and is 0 above 2¹²⁶.
// Scaling and one step of Newton's method mend both.
fn div_f32(a: f32, b: f32) -> f32 {
    let scale = select(1.0, 0.25, abs(b) > 0x1p126f);
    let dividend = a * scale;
    let divisor = b * scale;
    let rough = guarded_div(dividend, divisor);
    return refined(rough, fma(-rough, divisor, dividend), 1.0 / divisor);
}

fn sqrt_f32(x: f32) -> f32 {
    let rough = guarded_sqrt(x);
    return refined(rough, fma(-rough, rough, x), 0.5 / rough);
}

fn refined(rough: f32, residual: f32, derivative: f32) -> f32 {
    let better = fma(residual, derivative, rough);
    return select(rough, better, is_finite(better) & (rough != 0.0));
}

// Exact, by long division of the mantissas. WGSL's own `%` rounds the quotient.
fn fmod_f32(a: f32, b: f32) -> f32 {
    const SPARE_BITS = 8u;
    let bits = vec2u(magnitude_bits(a), magnitude_bits(b));
    if !is_finite(a) || is_nan(b) || bits.y == 0u {
        return nan();
    }
    if bits.x < bits.y {
        return a;
    }
    let exponents = max(bits >> vec2u(23u), vec2u(1u));
    let mantissas = bits - ((exponents - 1u) << vec2u(23u));
    var rest = mantissas.x % mantissas.y;
    for (var gap = exponents.x - exponents.y; gap > 0u; gap -= min(gap, SPARE_BITS)) {
        rest = (rest << min(gap, SPARE_BITS)) % mantissas.y;
    }
    return with_sign_of(a, f32(rest) * 0x1p-23f * from_bits(exponents.y << 23u));
}

// WGSL's built-in functions, with IEEE 754's results at zero, infinity and NaN, and outside their domains.
// WGSL leaves those undefined, and so does Metal's fast math. `native_math.wgsl` may take this file's place.

const LEAST_NORMAL_BITS = 0x00800000u;

fn infinity_bits() -> u32 { return opaque_bits(INFINITY_BITS); }
fn is_either_zero(x: f32) -> bool { return magnitude_bits(x) == 0u; }
fn is_positive_and_finite(x: f32) -> bool { return bitcast<u32>(x) - 1u < infinity_bits() - 1u; }
// At either zero, infinity and NaN, a square root is its argument.
fn root_at_limit(x: f32) -> f32 { return only_if(bitcast<u32>(x) <= SIGN_BIT, x); }

// A subnormal counts as zero.
fn reciprocal_at_limit(x: f32) -> f32 {
    let magnitude = select(select(0.0, x, is_nan(x)), infinity(), magnitude_bits(x) < LEAST_NORMAL_BITS);
    return with_sign_of(x, magnitude);
}

fn guarded_recip(x: f32) -> f32 {
    return select(reciprocal_at_limit(x), 1.0 / x, is_finite(x) & (magnitude_bits(x) >= LEAST_NORMAL_BITS));
}

fn guarded_div(a: f32, b: f32) -> f32 {
    let result = a / b;
    return select(a * guarded_recip(b), result, is_finite(result) & is_finite(a) & is_finite(b) & !is_either_zero(b));
}

fn guarded_sqrt(x: f32) -> f32 { return select(root_at_limit(x), sqrt(x), is_positive_and_finite(x)); }

fn guarded_rsqrt(x: f32) -> f32 {
    return select(reciprocal_at_limit(root_at_limit(x)), inverseSqrt(x), is_positive_and_finite(x));
}

// The f16 bits of infinity or NaN, and 0 for a finite value.
fn f16_bits_at_limit(x: f32) -> u32 {
    const F16_INFINITY_BITS = 0x7c00u;
    const F16_NAN_BITS = 0x7e00u;
    let sign = (bitcast<u32>(x) & SIGN_BIT) >> 16u;
    return select(sign | select(F16_INFINITY_BITS, F16_NAN_BITS, is_nan(x)), 0u, is_finite(x));
}

fn guarded_pack(x: vec2f) -> u32 {
    let finite = select(vec2f(), x, vec2(is_finite(x.x), is_finite(x.y)));
    return pack2x16float(finite) | f16_bits_at_limit(x.x) | (f16_bits_at_limit(x.y) << 16u);
}

// A conversion to f16 may stop at the largest finite value, and so hide an overflow from the loss scaler.
fn guarded_f16_overflow(x: vec4f) -> vec4f {
    return select(x, x * infinity(), abs(x) >= vec4f(bitcast<f32>(F16_OVERFLOW_BITS)));
}

// Its callers deal with NaN.
fn guarded_exp(x: f32) -> f32 {
    const OVERFLOWS_ABOVE = 0x1.62e42ep6f;
    const VANISHES_BELOW = -104.0;
    return select(select(exp(x), infinity(), x > OVERFLOWS_ABOVE), 0.0, x < VANISHES_BELOW);
}

fn guarded_log(x: f32) -> f32 {
    return select(select(root_at_limit(x), -infinity(), is_either_zero(x)), log(x), is_positive_and_finite(x));
}

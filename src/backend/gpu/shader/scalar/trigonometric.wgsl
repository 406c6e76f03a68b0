// The circular functions and their inverses.

const PI = 3.14159265359;

// An angle as whole quarter turns, and what is left: at most an eighth of a turn either way.
// Both reductions work in integers, since a driver may regroup a sum of floats.
struct Reduced {
    quarters: u32,
    rest: f32,
}

// Up to this, an angle of an eighth of a turn or more is a whole number of 2⁻²⁴ that fits a word.
const MODERATE_ANGLE = 64.0;

fn reduce_moderate(x: f32) -> Reduced {
    const QUARTER_TURN = 26353589u;
    const QUARTER_TURN_FRACTION = 0.266644568;
    let quarters = u32(x * (2.0 / PI) + 0.5);
    let whole = bitcast<i32>(u32(x * 0x1p24f) - quarters * QUARTER_TURN);
    let rest = (f32(whole) - f32(quarters) * QUARTER_TURN_FRACTION) * 0x1p-24f;
    return Reduced(quarters, select(rest, x, quarters == 0u));
}

// After Payne and Hanek, so that any finite x keeps its accuracy. It ignores the sign.
fn reduce_large(x: f32) -> Reduced {
    // A word of zeros, then the fraction bits of 2/π.
    var words = vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
    var later = vec4u(0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    let mantissa = (bitcast<u32>(x) & 0x7fffffu) | 0x800000u;
    // Earlier bits would add only whole turns.
    var skipped = (magnitude_bits(x) >> 23u) - 120u;
    for (; skipped >= 32u; skipped -= 32u) {
        words = vec4u(words.yzw, later.x);
        later = later.yzwx;
    }
    let window = (words.xyz << vec3u(skipped)) | ((words.yzw >> vec3u(1u)) >> vec3u(31u - skipped));
    let middle = wide_product(mantissa, window[1]);
    let low = middle.x + wide_product(mantissa, window[2]).y;
    // Two bits of quadrant, then the fraction of a quarter turn.
    let high = mantissa * window[0] + middle.y + u32(low < middle.x);
    let fraction = f32(bitcast<i32>((high << 2u) | (low >> 30u))) + f32(low << 2u) * 0x1p-32f;
    return Reduced((high + 0x20000000u) >> 30u, fraction * (0.5 * PI * 0x1p-32));
}

// sin(|x| + quarters · π/2)
fn sine_of_magnitude(x: f32, quarters: u32) -> f32 {
    var reduced = reduce_moderate(abs(x));
    if abs(x) > MODERATE_ANGLE {
        // FXC fails on integer arithmetic with the bits of an `abs`.
        reduced = reduce_large(x);
    }
    let quadrant = quarters + reduced.quarters;
    let r = reduced.rest;
    let q = r * r;
    let sine = r + r * q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0)));
    let cosine =
        1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q * (1.0 / 40320.0 - q / 3628800.0))));
    let value = select(sine, cosine, (quadrant & 1u) == 1u);
    return select(nan(), select(value, -value, (quadrant & 2u) == 2u), is_finite(x));
}

fn sin_f32(x: f32) -> f32 { return sine_of_magnitude(x, select(0u, 2u, x < 0.0)); }
fn cos_f32(x: f32) -> f32 { return sine_of_magnitude(x, 1u); }
fn tan_f32(x: f32) -> f32 { return div_f32(sin_f32(x), cos_f32(x)); }

fn atan2_f32(y: f32, x: f32) -> f32 {
    // atan(t) = t · p(t²) up to t = 1. p is a least-squares fit on Chebyshev nodes, within 2e-8.
    const P = array(
        0.0027817079, -0.0157938357, 0.0422410353, -0.0746577876, 0.106226535,
        -0.141989198, 0.199920174, -0.33333044, 0.999999982,
    );
    let shorter = from_bits(min(magnitude_bits(x), magnitude_bits(y)));
    let longer = from_bits(max(magnitude_bits(x), magnitude_bits(y)));
    let t = select(select(1.0, div_f32(shorter, longer), is_finite(shorter)), 0.0, shorter == 0.0);
    var p = 0.0;
    @unroll for (var i = 0u; i < 9u; i++) {
        p = p * (t * t) + P[i];
    }
    let acute = select(t * p, 0.5 * PI - t * p, magnitude_bits(y) > magnitude_bits(x));
    let angle = select(acute, PI - acute, bitcast<u32>(x) >= SIGN_BIT);
    return only_if(ordered(x, y), with_sign_of(y, angle));
}

// The other leg of a right triangle whose hypotenuse is 1.
fn other_leg(x: f32) -> f32 { return only_if(abs(x) <= 1.0, sqrt_f32((1.0 - x) * (1.0 + x))); }

fn asin_f32(x: f32) -> f32 { return atan2_f32(x, other_leg(x)); }
fn acos_f32(x: f32) -> f32 { return atan2_f32(other_leg(x), x); }
fn atan_f32(x: f32) -> f32 { return atan2_f32(x, 1.0); }

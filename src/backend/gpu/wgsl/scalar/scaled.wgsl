// An f32 with an exponent of its own, for products. A kernel multiplies in groups, and a group can
// overflow or vanish where no product from the start does.

// The bits of a mantissa from 1 to 2, and of an i32 exponent. Zero, infinity and NaN have none.
alias Scaled = vec2u;

const EXPONENT_BITS = INFINITY_BITS;
const BITS_OF_ONE = 127u << 23u;
// Two such exponents add without wrapping around.
const LARGEST_EXPONENT = 1i << 29u;

fn scaled(x: f32, exponent: i32) -> Scaled {
    let bits = bitcast<u32>(x);
    let own = i32((bits & EXPONENT_BITS) >> 23u) - 127;
    let total = clamp(exponent + own, -LARGEST_EXPONENT, LARGEST_EXPONENT);
    let normal = Scaled((bits & ~EXPONENT_BITS) | BITS_OF_ONE, bitcast<u32>(total));
    return select(Scaled(bits, 0u), normal, -126 <= own && own <= 127);
}

fn scaled_from_f32(x: f32) -> Scaled { return scaled(x, 0); }

fn mul_scaled(a: Scaled, b: Scaled) -> Scaled {
    return scaled(bitcast<f32>(a.x) * bitcast<f32>(b.x), bitcast<i32>(a.y + b.y));
}

fn f32_from_scaled(x: Scaled) -> f32 {
    let exponent = clamp(bitcast<i32>(x.y), -252, 254);
    return bitcast<f32>(x.x) * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

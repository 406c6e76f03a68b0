// An f32 with an exponent of its own, for products, means and norms. A group of factors, a sum or a
// square can overflow or vanish where the result does not.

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
    return select(Scaled(bits, 0u), normal, -126 <= own && is_finite(x));
}

fn scaled_from_f32(x: f32) -> Scaled { return scaled(x, 0); }

fn mul_scaled(a: Scaled, b: Scaled) -> Scaled {
    return scaled(bitcast<f32>(a.x) * bitcast<f32>(b.x), bitcast<i32>(a.y + b.y));
}

fn f32_from_scaled(x: Scaled) -> f32 {
    let exponent = clamp(bitcast<i32>(x.y), -252, 254);
    return bitcast<f32>(x.x) * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

fn add_scaled(a: Scaled, b: Scaled) -> Scaled {
    // A term that is this much smaller than the other is rounded away.
    const NEGLIGIBLE = -100;
    let bits = vec2u(a.x, b.x);
    let is_zero = (bits & vec2u(EXPONENT_BITS)) == vec2u();
    let exponents = select(bitcast<vec2i>(vec2u(a.y, b.y)), vec2i(-LARGEST_EXPONENT), is_zero);
    let most = max(exponents.x, exponents.y);
    let shifts = max(exponents - most, vec2i(NEGLIGIBLE));
    let terms = bitcast<vec2f>(bits) * vec2f(power_of_two(shifts.x), power_of_two(shifts.y));
    return scaled(terms.x + terms.y, most);
}

fn divide_scaled(x: Scaled, divisor: f32) -> Scaled {
    return scaled(div_f32(bitcast<f32>(x.x), divisor), bitcast<i32>(x.y));
}

// The square root, or its reciprocal.
fn root_of_scaled(x: Scaled, is_reciprocal: bool) -> f32 {
    let exponent = bitcast<i32>(x.y);
    let mantissa = bitcast<f32>(x.x) * f32(1 + (exponent & 1));
    if is_reciprocal {
        return f32_from_scaled(scaled(guarded_rsqrt(mantissa), -(exponent >> 1u)));
    }
    return f32_from_scaled(scaled(sqrt_f32(mantissa), exponent >> 1u));
}

// A term of a sum of values or of squares, at three scales: as it is, shrunk and grown. Whatever the
// terms, one of the three sums is in range. That is much less work than adding `Scaled` values.
alias Triple = vec3f;

const TRIPLE_EXPONENT = 82;

// The compiler cannot see that `zero` is 0. It keeps the factors from being taken out of the sum.
fn triple(x: f32, squares: bool, zero: u32) -> Triple {
    let factors = vec2f(power_of_two(-TRIPLE_EXPONENT), power_of_two(TRIPLE_EXPONENT));
    let terms = vec3f(x, bitcast<vec2f>(bitcast<vec2u>(x * factors) + zero));
    return select(terms, terms * terms, squares);
}

fn scaled_from_triple(sums: Triple, squares: bool) -> Scaled {
    // A smaller sum of squares may have lost terms that vanished.
    const LEAST_SQUARES = 0x1p-70f;
    let shift = select(1, 2, squares) * TRIPLE_EXPONENT;
    if !is_finite(sums.x) { return scaled(sums.y, shift); }
    if squares && sums.x < LEAST_SQUARES { return scaled(sums.z, -shift); }
    return scaled(sums.x, 0);
}

// What packing leaves for each chunk of each row of A or column of B, in one word: a power of two that
// undoes its scaling when applied twice, and in the last bits how well two halves hold its values.

// The scaled amax is at least 2¹³, and so far below 2¹⁶ that rounding cannot overflow.
const AMAX_EXPONENT = 14;
// The low half of a split value is scaled by this, so that it is about as large as the high half.
const LOW_SCALE = 0x1p11f;

const ALL_ZEROS = 0u;
const ALL_EXACT = 1u;
// Some value is so far below the amax that f16's smallest step cuts off its last bits.
const SOME_UNDERFLOW = 2u;
const STATUS_BITS = 3u;

// Below this, a scaled value has bits that its low half cannot hold.
const LEAST_EXACT = 0x1p-13f;

// Keeps the bits of the greatest finite magnitude, and those of the least other than 0, less one. NaN and
// infinity count for neither, and pass through the scaling as they are.
fn widen_extremes(most: ptr<function, vec4u>, least: ptr<function, vec4u>, values: vec4f) {
    let bits = bitcast<vec4u>(values) & vec4u(~SIGN_BIT);
    *most = max(*most, select(vec4u(), bits, bits < vec4u(infinity_bits())));
    *least = min(*least, bits - 1u);
}

// Half the exponent that undoes a row's scaling.
fn half_exponent(most: u32) -> i32 {
    return max((i32(most >> 23u) - 127 - AMAX_EXPONENT + 1) >> 1u, -63);
}

fn scale_for(most: u32) -> f32 {
    return power_of_two(-2 * half_exponent(most));
}

fn scale_word(most: u32, least: u32) -> u32 {
    let underflows = from_bits(least + 1u) * scale_for(most) < LEAST_EXACT;
    let status = select(select(ALL_EXACT, SOME_UNDERFLOW, underflows), ALL_ZEROS, most == 0u);
    return bitcast<u32>(power_of_two(half_exponent(most))) | status;
}

fn f16_bits(values: vec4f) -> vec2u {
    return vec2u(guarded_pack(values.xy), guarded_pack(values.zw));
}

fn low_halves(scaled: vec4f, high: vec2u) -> vec2u {
    // Else a driver may cancel the rounding against its inverse.
    let words = high + params.header.zero;
    return f16_bits((scaled - vec4f(unpack2x16float(words.x), unpack2x16float(words.y))) * LOW_SCALE);
}

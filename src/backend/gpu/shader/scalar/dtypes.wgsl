// Conversions. Kernels compute in three register types, and WGSL stores nothing smaller than a
// word. Its own f16 conversions leave rounding and overflow to the driver, so they get only
// values that f16 holds exactly, but for `native_rounding.wgsl`.

alias register_f32 = f32;
alias register_i32 = i32;
alias register_i64 = Long;

fn f32_from_words(words: vec2u) -> f32 { return bitcast<f32>(words.x); }
fn i32_from_words(words: vec2u) -> i32 { return bitcast<i32>(words.x); }
fn i64_from_words(words: vec2u) -> Long { return words; }

fn f32_from_i32(x: i32) -> f32 { return f32(x); }
fn i32_from_i64(x: Long) -> i32 { return bitcast<i32>(x.x); }
fn i64_from_i32(x: i32) -> Long { return bitcast<Long>(vec2i(x, x >> 31u)); }

// Saturates, and takes NaN to 0. WGSL's own conversion stops short of the largest i32.
fn i32_from_f32(x: f32) -> i32 {
    return select(select(i32(x), 0x7fffffff, x >= 0x1p31f), 0, is_nan(x));
}

fn i64_from_f32(x: f32) -> Long {
    let high = floor(abs(x) * 0x1p-32f);
    let magnitude = Long(u32(abs(x) - high * 0x1p32f), u32(high));
    let is_large = magnitude_bits(x) >= bitcast<u32>(0x1p63f);
    let positive = select(magnitude, Long(~0u, ~SIGN_BIT), is_large);
    let negative = select(neg_i64(magnitude), Long(0u, SIGN_BIT), is_large);
    return select(select(positive, negative, x < 0.0), Long(), is_nan(x));
}

fn f32_from_i64(x: Long) -> f32 {
    let magnitude = abs_i64(x);
    // The leading 32 bits, with the last one set if any below it is, round as all 64 would.
    let zeros = countLeadingZeros(magnitude.y | 1u);
    let leading = (magnitude.y << zeros) | ((magnitude.x >> 1u) >> (31u - zeros));
    let large = f32(leading | u32((magnitude.x << zeros) != 0u)) * power_of_two(32 - i32(zeros));
    let rounded = select(large, f32(magnitude.x), magnitude.y == 0u);
    return select(rounded, -rounded, is_negative(x));
}

// The f32 bits of the smallest normal f16, and of 65,520, from which on values round to infinity.
const F16_NORMAL_BITS = 0x38800000u;
const F16_OVERFLOW_BITS = 0x477ff000u;
const F16_FRACTION_BITS = 10u;
const ONE_BITS = 0x3f800000u;

// Clears the last `dropped` bits, rounding to the nearest and ties to even.
fn rounded_bits(bits: u32, dropped: u32) -> u32 {
    return ((bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u)) >> dropped) << dropped;
}

// From a register to the value that a dtype would hold.
fn narrow_u8(x: i32) -> i32 { return x & 0xff; }
fn narrow_bool(x: i32) -> i32 { return i32(x != 0); }

fn narrow_bf16(x: f32) -> f32 {
    return bitcast<f32>(select(rounded_bits(bitcast<u32>(x), 16u), NAN_BITS, is_nan(x)));
}

// Rounds to a multiple of the gap between f16 values near x. That is a power of two, so scaling is exact.
fn narrow_f16(x: f32) -> f32 {
    let gap = max(bitcast<u32>(x) & INFINITY_BITS, F16_NORMAL_BITS) - (F16_FRACTION_BITS << 23u);
    let rounded = round(x * bitcast<f32>(2u * ONE_BITS - gap)) * bitcast<f32>(gap);
    return select(rounded, x * infinity(), magnitude_bits(x) >= F16_OVERFLOW_BITS);
}

// From a word to a register. An element starts at the word's lowest bit.
fn unpack_u8(word: u32) -> i32 { return i32(word & 0xffu); }
fn unpack_bool(word: u32) -> i32 { return unpack_u8(word); }
fn unpack_bf16(word: u32) -> f32 { return bitcast<f32>(word << 16u); }
fn unpack_f16(word: u32) -> f32 { return unpack2x16float(word).x; }

// From a register that has been narrowed to an element's bits.
fn pack_u8(x: i32) -> u32 { return u32(x); }
fn pack_bool(x: i32) -> u32 { return u32(x); }
fn pack_bf16(x: f32) -> u32 { return bitcast<u32>(x) >> 16u; }
fn pack_f16(x: f32) -> u32 { return guarded_pack(vec2f(x, 0.0)); }

// Four floats as they are stored, the way from there to registers, and the way back.
alias vec4_f32 = vec4f;
alias vec4_f16 = vec2u;
alias vec4_bf16 = vec2u;

fn unpack_vec4_f32(vector: vec4f) -> vec4f { return vector; }
fn unpack_vec4_f16(vector: vec2u) -> vec4f { return vec4f(unpack2x16float(vector.x), unpack2x16float(vector.y)); }

fn unpack_vec4_bf16(vector: vec2u) -> vec4f {
    return bitcast<vec4f>((vector.xxyy >> vec4u(0u, 16u, 0u, 16u)) << vec4u(16u));
}

fn round_vec4_f32(x: vec4f) -> vec4f { return x; }

fn round_vec4_f16(x: vec4f) -> vec2u {
    let narrow = vec4f(narrow_f16(x.x), narrow_f16(x.y), narrow_f16(x.z), narrow_f16(x.w));
    return vec2u(guarded_pack(narrow.xy), guarded_pack(narrow.zw));
}

fn round_vec4_bf16(x: vec4f) -> vec2u {
    let narrow = vec4f(narrow_bf16(x.x), narrow_bf16(x.y), narrow_bf16(x.z), narrow_bf16(x.w));
    return (bitcast<vec2u>(narrow.xz) >> vec2u(16u)) | bitcast<vec2u>(narrow.yw);
}

// Philox4x32-10, whose twin is `cpu/random.rs`.

const PHILOX_ROUNDS = 10u;
const PHILOX_MULTIPLIERS = vec2u(0xd2511f53u, 0xcd9e8d57u);
const PHILOX_KEY_STEPS = vec2u(0x9e3779b9u, 0xbb67ae85u);

// One instruction if the adapter HAS_U64, and otherwise about ten.
fn philox_product(a: u32, b: u32) -> vec2u {
    @if(HAS_U64) {
        let product = u64(a) * u64(b);
        return vec2u(u32(product), u32(product >> 32u));
    } @else {
        return wide_product(a, b);
    }
}

fn philox(seed: vec2u, counter: vec2u) -> vec4u {
    var key = seed;
    var state = vec4u(counter, 0u, 0u);
    @unroll for (var i = 0u; i < PHILOX_ROUNDS; i++) {
        let first = philox_product(PHILOX_MULTIPLIERS.x, state.x);
        let second = philox_product(PHILOX_MULTIPLIERS.y, state.z);
        state = vec4u(second.y ^ state.y ^ key.x, second.x, first.y ^ state.w ^ key.y, first.x);
        key += PHILOX_KEY_STEPS;
    }
    return state;
}

// 1 for each of a counter's four values that dropout keeps, and 0 for the others.
fn kept_by(bits: vec4u, threshold: u32) -> vec4u {
    return vec4u((bits >> vec4u(8u)) >= vec4u(threshold));
}

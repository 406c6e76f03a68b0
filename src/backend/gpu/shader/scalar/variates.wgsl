// Philox4x32-10, and the draws that reject some of what it gives. `cpu/random.rs` and `cpu/variates.rs` are its twins.
// Each draw has a key of its own, and its attempts are that key's counters.

const PHILOX_ROUNDS = 10u;
const PHILOX_MULTIPLIERS = vec2u(0xd2511f53u, 0xcd9e8d57u);
const PHILOX_KEY_STEPS = vec2u(0x9e3779b9u, 0xbb67ae85u);

// A kernel may declare a quicker one.
fn philox_product(a: u32, b: u32) -> vec2u { return wide_product(a, b); }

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

// Each succeeds at least three times in four.
const MAX_ATTEMPTS = 24u;

// Strictly between 0 and 1.
fn open_uniforms(key: Long, attempt: u32) -> vec4f {
    return min((vec4f(philox(key, Long(attempt, 0u))) + 0.5) * 0x1p-32f, vec4f(0x1.fffffep-1f));
}

// exp(u) − 1 − u
fn exp_remainder(u: f32) -> f32 {
    let series = 0.5 + u * (1.0 / 6.0 + u * (1.0 / 24.0 + u * (1.0 / 120.0 + u * (1.0 / 720.0 + u / 5040.0))));
    return select(exp_f32(u) - 1.0 - u, u * u * series, abs(u) < 0.25);
}

fn log_gamma_draw_f32(key: Long, shape: f32) -> f32 {
    let d = shape + select(-1.0 / 3.0, 2.0 / 3.0, shape < 1.0);
    var logarithm = 0.0;
    for (var attempt = 0u; attempt < MAX_ATTEMPTS; attempt++) {
        let u = open_uniforms(key, attempt);
        let normal = guarded_sqrt(-2.0 * log_f32(u.x)) * cos(PI * (2.0 * u.y - 1.0));
        let offset = normal * guarded_rsqrt(d) / 3.0;
        let log_cube = 3.0 * log1p_f32(offset);
        if offset > -1.0 && log_f32(u.z) < 0.5 * normal * normal - d * exp_remainder(log_cube) {
            logarithm = log_cube + select(0.0, guarded_div(log_f32(u.w), shape), shape < 1.0);
            break;
        }
    }
    return logarithm + log_f32(d);
}

fn log_poisson(count: f32, rate: f32) -> f32 {
    if count < 8.0 {
        return count * log_f32(rate) - rate - lgamma_of_positive(count + 1.0);
    }
    let r = 1.0 / count;
    let stirling = 0.5 * log_f32(2.0 * PI * count) + r * (1.0 / 12.0 - r * r / 360.0);
    return -count * exp_remainder(log1p_f32((rate - count) * r)) - stirling;
}

fn poisson_by_inversion(drawn: f32, rate: f32) -> f32 {
    const NEGLIGIBLE = 1e-9;
    var chance = exp_f32(-rate);
    var left = drawn - chance;
    var count = 0.0;
    while left > 0.0 && chance > NEGLIGIBLE {
        count += 1.0;
        chance *= rate / count;
        left -= chance;
    }
    return count;
}

fn poisson_draw_f32(key: Long, rate: f32) -> f32 {
    if le_f32(10.0, rate) == 0 {
        return poisson_by_inversion(open_uniforms(key, 0u).x, select(0.0, rate, lt_f32(0.0, rate) == 1));
    }
    let b = 0.931 + 2.53 * guarded_sqrt(rate);
    let a = -0.059 + 0.02483 * b;
    for (var attempt = 0u; attempt < MAX_ATTEMPTS; attempt++) {
        let u = open_uniforms(key, attempt);
        let margin = min(u.x, 1.0 - u.x);
        let count = floor(rate) + floor((2.0 * a / margin + b) * (u.x - 0.5) + fract(rate) + 0.43);
        if margin >= 0.07 && u.y <= 0.9277 - 3.6224 / (b - 2.0) {
            return count;
        }
        let height = u.y * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
        if count >= 0.0 && (margin >= 0.013 || u.y <= margin) && log_f32(height) <= log_poisson(count, rate) {
            return count;
        }
    }
    return floor(rate);
}

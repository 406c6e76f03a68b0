// Four uniform or NORMAL values a thread, or two INTEGERS, from Philox4x32-10. `cpu/random.rs` is
// its twin.

const ROUNDS = 10u;
const MULTIPLIERS = vec2u(0xd2511f53u, 0xcd9e8d57u);
const KEY_STEPS = vec2u(0x9e3779b9u, 0xbb67ae85u);

@group(0) @binding(100) var<storage, read_write> output: array<vec4u>;

fn philox(counter: vec2u) -> vec4u {
    var key = params.seed;
    var state = vec4u(counter, 0u, 0u);
    @unroll for (var i = 0u; i < ROUNDS; i++) {
        let first = wide_product(MULTIPLIERS.x, state.x);
        let second = wide_product(MULTIPLIERS.y, state.z);
        state = vec4u(second.y ^ state.y ^ key.x, second.x, first.y ^ state.w ^ key.y, first.x);
        key += KEY_STEPS;
    }
    return state;
}

// Box and Muller's transform. 1 − radial is never zero, so the results are finite.
fn normals(radial: f32, angular: f32) -> vec2f {
    let angle = 6.28318530718 * angular;
    return guarded_sqrt(-2.0 * log_f32(1.0 - radial)) * vec2f(cos_f32(angle), sin_f32(angle));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.counters {
        return;
    }
    let bits = philox(add_i64(params.counter, Long(index, 0u)));
    var drawn = vec4f(bits >> vec4u(8u)) * 0x1p-24f;
    if NORMAL {
        drawn = vec4f(normals(drawn.x, drawn.y), normals(drawn.z, drawn.w));
    }
    output[index] = select(bitcast<vec4u>(drawn), bits >> vec4u(0u, 1u, 0u, 1u), INTEGERS);
}

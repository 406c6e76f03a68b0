// A counter a thread, which gives four uniform or NORMAL values, two INTEGERS, or four bools if IS_MASK.

@if(IS_MASK) {
    @group(0) @binding(100) var<storage, read_write> output: array<u32>;
} @else {
    @group(0) @binding(100) var<storage, read_write> output: array<vec4u>;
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
    let bits = philox(params.seed, add_i64(params.counter, Long(index, 0u)));
    @if(IS_MASK) {
        output[index] = dot(kept_by(bits, params.threshold), vec4u(1u, 1u << 8u, 1u << 16u, 1u << 24u));
    } @else {
        var drawn = vec4f(bits >> vec4u(8u)) * 0x1p-24f;
        if NORMAL {
            drawn = vec4f(normals(drawn.x, drawn.y), normals(drawn.z, drawn.w));
        }
        output[index] = select(bitcast<vec4u>(drawn), bits >> vec4u(0u, 1u, 0u, 1u), INTEGERS);
    }
}

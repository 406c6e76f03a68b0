// Part of every kernel.

// The workgroup size of all kernels but the large matmuls.
const THREADS = 256u;
// Axes of size one are dropped and positions fit in 31 bits, so no walk has more.
const MAX_AXES = 32u;

struct Invocation {
    @builtin(workgroup_id) workgroup_id: vec3u,
    @builtin(num_workgroups) workgroups: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

// Workgroups are launched in rows, since one dimension holds only 65,535. The last row may have
// more than were asked for.
fn workgroup_index(invocation: Invocation) -> u32 {
    return invocation.workgroup_id.y * invocation.workgroups.x + invocation.workgroup_id.x;
}

fn global_index(invocation: Invocation) -> u32 {
    return workgroup_index(invocation) * THREADS + invocation.thread;
}

fn div_ceil(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}

// The low and the high word of a product.
fn wide_product(a: u32, b: u32) -> vec2u {
    let a_halves = vec2u(a & 0xffffu, a >> 16u);
    let by_low = a_halves * (b & 0xffffu);
    let by_high = a_halves * (b >> 16u);
    let middle = by_low.y + (by_low.x >> 16u);
    let carried = by_high.x + (middle & 0xffffu);
    return vec2u(a * b, by_high.y + (middle >> 16u) + (carried >> 16u));
}

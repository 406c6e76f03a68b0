// Part of every kernel.

// The workgroup size of all kernels but the large matmuls.
const THREADS = 256u;
// Axes of size one are dropped and positions fit in 31 bits, so no walk has more.
const MAX_AXES = 32u;

// What a workgroup's threads share. Tint takes a struct as uniform only if all its members are, and
// refuses a barrier under a condition that is not. So a thread's own index is a separate argument.
// The grid's width is in `params`, since on DX12 `num_workgroups` is wrong in a struct that is passed on.
struct Grid {
    @builtin(workgroup_id) workgroup_id: vec3u,
}

// Workgroups are launched in rows, since one dimension holds only 65,535. The last row may have
// more than were asked for. Long work is split into several grids.
fn workgroup_index(grid: Grid) -> u32 {
    return params.header.first_workgroup + grid.workgroup_id.y * params.header.grid_width + grid.workgroup_id.x;
}

fn global_index(grid: Grid, thread: u32) -> u32 {
    return workgroup_index(grid) * THREADS + thread;
}

// The same bits, which no compiler can know. Metal's assumes that floats are finite: it folds
// arithmetic on a constant infinity or NaN, a test of a result's bits against one, and max(x, lowest
// float). So write `infinity()`, `nan()`, `lowest()` and `infinity_bits()` of `scalar/`, which
// call this, and decide by `is_nan` and `is_finite`.
fn opaque_bits(bits: u32) -> u32 {
    return bits + params.header.zero;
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

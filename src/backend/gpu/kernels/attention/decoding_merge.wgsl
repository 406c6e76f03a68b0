// Joins the splits of `decoding.wgsl`, for one query a workgroup. COLUMNS threads side by side take the vec4s of a
// split, and SHARERS such rows take turns at the splits.

const SHARERS = THREADS / COLUMNS;

@group(0) @binding(1) var<storage, read> partial_sums: array<vec4f>;
@group(0) @binding(2) var<storage, read> partial_stats: array<vec4f>;
@group(0) @binding(100) var<storage, read_write> output: array<vec4_DTYPE>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// Sums of weights and of weighted values, in units of the exponential of `row_max`.
struct Softmax {
    sum: vec4f,
    row_max: f32,
    total: f32,
}

var<workgroup> shares: array<Softmax, THREADS>;

fn merged(a: Softmax, b: Softmax) -> Softmax {
    let row_max = max(a.row_max, b.row_max);
    let x = (vec2f(a.row_max, b.row_max) - row_max) * select(params.scale, 1.0, ADJUSTS_SCORES);
    let shrink = vec2f(exp_f32(x.x), exp_f32(x.y));
    return Softmax(a.sum * shrink.x + b.sum * shrink.y, row_max, dot(vec2f(a.total, b.total), shrink));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let rows = params.batches * params.queries * params.heads;
    let row = workgroup_index(grid);
    if row >= rows {
        return;
    }
    let column = min(thread % COLUMNS, params.value_vec4s - 1u);
    var own = Softmax(vec4f(), lowest(), 0.0);
    for (var split = thread / COLUMNS; split < div_ceil(params.end - params.first, THREADS); split += SHARERS) {
        let at = split * rows + row;
        own = merged(own, Softmax(partial_sums[at * params.value_vec4s + column], partial_stats[at].x, partial_stats[at].y));
    }
    for (var half = THREADS / 2u; half >= COLUMNS; half /= 2u) {
        if thread >= half && thread < 2u * half { shares[thread] = own; }
        workgroupBarrier();
        if thread < half { own = merged(own, shares[thread + half]); }
    }
    if thread < params.value_vec4s {
        output[row * params.value_vec4s + thread] = round_vec4_DTYPE(own.sum * select(1.0 / own.total, 0.0, magnitude_bits(own.total) == 0u));
    }
    if thread == 0u { stats[row] = vec4f(own.row_max, own.total, 0.0, 0.0); }
}

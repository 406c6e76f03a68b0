// The forward pass over THREADS of the keys from `params.first` up to `params.end`, for four of the queries
// that share them. A thread finds the four scores of one key. Then COLUMNS threads side by side sum the values.
// If IS_SPLIT, the outputs have a first axis for the splits, and the sums are not normalised.

const ROWS = vec4u(0u, 1u, 2u, 3u);
const DRAWS = 1u;
// The rows of threads that share the values.
const SHARERS = THREADS / COLUMNS;
const MAX_LANES = 16u;

@if(IS_SPLIT) {
    @group(0) @binding(100) var<storage, read_write> output: array<vec4f>;
} @else {
    @group(0) @binding(100) var<storage, read_write> output: array<Vec4>;
}
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// Each component is one query's.
var<workgroup> own_queries: array<vec4f, 4u * KEY_VEC4S>;
var<workgroup> weights: array<vec4f, THREADS>;
var<workgroup> shares: array<vec4f, THREADS>;
var<workgroup> lanes: array<vec4f, MAX_LANES>;

fn combined(a: vec4f, b: vec4f, takes_max: bool) -> vec4f { return select(a + b, max(a, b), takes_max); }

fn across_threads(own: vec4f, takes_max: bool) -> vec4f {
    shares[thread] = own;
    workgroupBarrier();
    if thread < MAX_LANES {
        var folded = own;
        @unroll for (var i = 1u; i < THREADS / MAX_LANES; i++) { folded = combined(folded, shares[thread + i * MAX_LANES], takes_max); }
        lanes[thread] = folded;
    }
    workgroupBarrier();
    var folded = lanes[0];
    @unroll for (var i = 1u; i < MAX_LANES; i++) { folded = combined(folded, lanes[i], takes_max); }
    return folded;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let key_heads = params.heads / params.group_size;
    let group_rows = params.group_size * params.queries;
    let tiles = div_ceil(group_rows, 4u);
    let index = workgroup_index(grid);
    let key_head = index / tiles % key_heads;
    let split = index / tiles / key_heads / params.batches;
    let first = params.first + split * THREADS;
    if split > 0u && first >= params.end {
        return;
    }
    thread = local_index;
    batch = index / tiles / key_heads % params.batches;
    let rows = index % tiles * 4u + ROWS;
    let heads = key_head * params.group_size + min(rows, vec4u(group_rows - 1u)) / params.queries;
    let positions = rows % params.queries;
    let key = first + thread;
    // Keys past the end are never read, so nothing in the rest of a cache matters.
    let last = clamp(params.end, 1u, params.keys) - 1u;

    var own_key: array<Vec4, KEY_VEC4S>;
    @unroll for (var i = 0u; i < KEY_VEC4S; i++) { own_key[i] = load_nearest(rows_of(KEYS, key_head, 0u), min(key, last), i); }
    if thread < KEY_VEC4S {
        var by_query: mat4x4f;
        @unroll for (var r = 0u; r < 4u; r++) { by_query[r] = widened(load_nearest(rows_of(QUERIES, heads[r], 0u), positions[r], thread)); }
        @unroll for (var k = 0u; k < 4u; k++) { own_queries[4u * thread + k] = transpose(by_query)[k]; }
    }
    workgroupBarrier();
    // In the tiled kernel's order, whose backward pass must find the same bits.
    var products = vec4f();
    @unroll for (var i = 0u; i < KEY_VEC4S; i++) {
        @unroll for (var k = 0u; k < 4u; k++) { products = fma(own_queries[4u * i + k], vec4f(widened(own_key[i])[k]), products); }
    }
    var seen = 0u;
    var kept = 0u;
    @unroll for (var r = 0u; r < 4u; r++) {
        seen |= (bits_in_range(range_of(batch, positions[r]), key) & mask_bits(heads[r], positions[r], key) & 1u) << r;
        kept |= (kept_bits(heads[r], positions[r], key) & 1u) << r;
    }
    let scores = select(vec4f(-infinity()), scores_of(products, params.scale, heads, positions, vec4u(key)).values, lowest_four(seen));
    // A NaN may miss the row max, but it reaches the total.
    let row_max = max(across_threads(scores, true), vec4f(lowest()));
    let own_weights = exponentials(scores, row_max);
    weights[thread] = dropped(own_weights, lowest_four(kept)) * dropout_factor();
    let totals = across_threads(own_weights, false);

    var sums = mat4x4f();
    @unroll for (var i = 0u; i < COLUMNS; i++) {
        let at = thread / COLUMNS + i * SHARERS;
        let value = widened(load_nearest(rows_of(VALUES, key_head, 0u), min(first + at, last), thread % COLUMNS));
        @unroll for (var r = 0u; r < 4u; r++) { sums[r] += weights[at][r] * value; }
    }
    @unroll for (var r = 0u; r < 4u; r++) {
        workgroupBarrier();
        shares[thread] = sums[r];
        workgroupBarrier();
        if thread < params.value_vec4s && rows[r] < group_rows {
            var sum = sums[r];
            for (var i = 1u; i < SHARERS; i++) { sum += shares[thread + i * COLUMNS]; }
            let row = ((split * params.batches + batch) * params.queries + positions[r]) * params.heads + heads[r];
            @if(IS_SPLIT) {
                output[row * params.value_vec4s + thread] = sum;
            } @else {
                output[row * params.value_vec4s + thread] = narrowed(sum * reciprocal_or_zero(totals[r]));
            }
            if thread == 0u { stats[row] = vec4f(row_max[r], totals[r], 0.0, 0.0); }
        }
    }
}

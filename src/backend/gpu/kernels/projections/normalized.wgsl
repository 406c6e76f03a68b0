// The loader of up to four rows behind a norm. A cursor is a row and a k. Each workgroup finds the statistics for
// itself, in its prologue, with a component for each row. The rows are first scaled by powers of two, so that no
// square leaves f32's range.

alias NAME_Cursor = vec2u;

const NAME_LANES = 16u;

@group(0) @binding(NAME_binding) var<storage, read> NAME_rows: array<vec4_ROW_DTYPE>;
@group(0) @binding(NAME_binding + 1u) var<storage, read> NAME_weight: array<vec4_PARAMETER_DTYPE>;
@if(SUBTRACTS_MEAN) { @group(0) @binding(NAME_binding + 2u) var<storage, read> NAME_bias: array<vec4_PARAMETER_DTYPE>; }

var<workgroup> NAME_shares: array<vec4f, THREADS>;
var<workgroup> NAME_lanes: array<vec4f, NAME_LANES>;
var<private> NAME_units: vec4f;
// A mean is kept relative to the row's first value, so that one far from zero loses nothing.
var<private> NAME_origins: vec4f;
var<private> NAME_means: vec4f;
var<private> NAME_scales: vec4f;

fn NAME_start(batch_offset: u32) -> vec2u { return vec2u(); }
fn NAME_advance(cursor: vec2u, distance: vec2u) -> vec2u { return cursor + distance; }

fn NAME_raw(row: u32, vector: u32) -> vec4f {
    return unpack_vec4_ROW_DTYPE(NAME_rows[params.NAME.offsets.x + min(row, params.m - 1u) * params.NAME.row_stride + vector]);
}

fn NAME_centered(row: u32, vector: u32) -> vec4f {
    let scaled = NAME_raw(row, vector) * lane_of(NAME_units, row);
    // The integer additions keep a driver from regrouping.
    let moved = bitcast<vec4f>(bitcast<vec4u>(scaled) + params.header.zero) - lane_of(NAME_origins, row);
    return bitcast<vec4f>(bitcast<vec4u>(moved) + params.header.zero) - lane_of(NAME_means, row);
}

fn NAME_combined(a: vec4f, b: vec4f, takes_max: bool) -> vec4f { return select(a + b, max(a, b), takes_max); }

fn NAME_across_threads(own: vec4f, thread: u32, takes_max: bool) -> vec4f {
    NAME_shares[thread] = own;
    workgroupBarrier();
    if thread < NAME_LANES {
        var folded = own;
        @unroll for (var i = 1u; i < THREADS / NAME_LANES; i++) { folded = NAME_combined(folded, NAME_shares[thread + i * NAME_LANES], takes_max); }
        NAME_lanes[thread] = folded;
    }
    workgroupBarrier();
    var folded = NAME_lanes[0];
    @unroll for (var i = 1u; i < NAME_LANES; i++) { folded = NAME_combined(folded, NAME_lanes[i], takes_max); }
    return folded;
}

// Of the centered rows, or of their squares.
fn NAME_mean(thread: u32, squares: bool) -> vec4f {
    var sums = vec4f();
    for (var vector = thread; vector < params.k / 4u; vector += THREADS) {
        @unroll for (var row = 0u; row < VECTORS; row++) {
            let values = NAME_centered(row, vector);
            sums[row] += dot(values, select(vec4f(1.0), values, squares));
        }
    }
    return NAME_across_threads(sums, thread, false) / f32(params.k);
}

fn NAME_prologue(thread: u32) {
    var amax = vec4f(sqrt_f32(params.NAME.eps));
    for (var vector = thread; vector < params.k / 4u; vector += THREADS) {
        @unroll for (var row = 0u; row < VECTORS; row++) {
            let sizes = abs(NAME_raw(row, vector));
            amax[row] = max(amax[row], max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
        }
    }
    let exponents = vec4i(bitcast<vec4u>(NAME_across_threads(amax, thread, true)) >> vec4u(23u)) - 127;
    @unroll for (var row = 0u; row < 4u; row++) { NAME_units[row] = power_of_two(clamp(-exponents[row], -126, 126)); }
    @if(SUBTRACTS_MEAN) {
        @unroll for (var row = 0u; row < VECTORS; row++) { NAME_origins[row] = NAME_raw(row, 0u).x * NAME_units[row]; }
        NAME_means = NAME_mean(thread, false);
    }
    let scaled_eps = bitcast<vec4f>(bitcast<vec4u>(params.NAME.eps * NAME_units) + params.header.zero) * NAME_units;
    // A row of equal values must still give zeros, though its eps has underflowed.
    NAME_scales = inverseSqrt(NAME_mean(thread, true) + max(scaled_eps, vec4f(select(0.0, 0x1p-120f, params.NAME.eps > 0.0))));
}

fn NAME_load_vec4(cursor: vec2u) -> vec4f {
    let vector = min(cursor.y, params.k - 1u) / 4u;
    var values = NAME_centered(cursor.x, vector) * lane_of(NAME_scales, cursor.x) * unpack_vec4_PARAMETER_DTYPE(NAME_weight[params.NAME.offsets.y + vector]);
    @if(SUBTRACTS_MEAN) { values += unpack_vec4_PARAMETER_DTYPE(NAME_bias[params.NAME.offsets.z + vector]); }
    return values;
}

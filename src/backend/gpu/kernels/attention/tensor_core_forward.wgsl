// output = softmax(queries · keysᵀ · scale) · values, on tensor cores.
//
// Rescaling sums takes a trip through workgroup memory. So the row max is updated only when a score
// passes it by so much that its exponential would overflow f16.

@group(0) @binding(100) var<storage, read_write> output: array<Vec4>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// In powers of two: the exponential of the row max, and by how much another may pass it.
const HEADROOM = 4.0;
const SLACK = 11.0;
const INPUTS = vec2u(KEYS, VALUES);

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, lanes: Lanes) {
    let origin = init_thread(grid, lanes, false);
    if origin.first == OUT_OF_RANGE {
        return;
    }
    let top = top_of(origin);
    let key_head = origin.head / params.group_size;
    let end = min(params.keys, origin.first + OWN + params.causal_offset);
    fetch(INPUTS, key_head, 0u);
    var own: Own;
    load_own(&own, QUERIES, origin);

    var sums: Sums;
    var row_max = lowest();
    var totals = vec4f();
    for (var first = 0u; first < end; first += STREAMED) {
        workgroupBarrier();
        stage(INPUTS);
        workgroupBarrier();
        if first + STREAMED < end {
            fetch(INPUTS, key_head, first + STREAMED);
        }
        if is_spare_subgroup() || first >= top + FRAGMENT_M + params.causal_offset {
            continue;
        }
        var weights = multiply(&own, 0u);
        if needs_mask(top, FRAGMENT_M, first, STREAMED) {
            apply_mask(&weights, origin.head, top + own_row(), first, false);
        }
        // A NaN may miss the row max, but it reaches the total.
        var most = vec4f(row_max);
        @unroll for (var i = 0u; i < VEC4S; i++) { most = max(most, weights[i]); }
        var highest = max(max(most.x, most.y), max(most.z, most.w));
        if subgroupAny((highest - row_max) * log2_scale > SLACK) {
            highest = max(highest, from_partner(highest, lowest()));
            let shrink = exp2((row_max - highest) * log2_scale);
            row_max = highest;
            totals *= shrink;
            if first > 0u {
                rescale(&sums, shrink);
            }
        }
        @unroll for (var i = 0u; i < VEC4S; i++) {
            weights[i] = exp2((weights[i] - row_max) * log2_scale + HEADROOM);
            totals += weights[i];
        }
        add_weighted(&sums, weights, 1u);
    }

    if is_spare_subgroup() {
        return;
    }
    var total = dot(totals, vec4f(1.0));
    total += from_partner(total, 0.0);
    @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
        let results = results_of(sums[fragment], reciprocal_or_zero(total), exponents[VALUES]);
        @unroll for (var i = 0u; i < SUM_COPIES; i++) {
            let at = address(Extent(params.queries, params.heads, params.value_vec4s), origin, fragment, i);
            if at != OUT_OF_RANGE { output[at] = results[i]; }
        }
    }
    let at = own_address(Extent(params.queries, params.heads, 1u), origin, own_row(), lane / FRAGMENT_M);
    if at != OUT_OF_RANGE { stats[at] = vec4f(row_max, total * exp2(-HEADROOM), 0.0, 0.0); }
}

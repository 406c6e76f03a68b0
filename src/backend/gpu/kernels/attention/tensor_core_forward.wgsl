// output = softmax(queries · keysᵀ · scale) · values, on tensor cores.
//
// Rescaling sums takes a trip through workgroup memory. So the row max is updated only when a score
// passes it by so much that its exponential would overflow f16.

@group(0) @binding(100) var<storage, read_write> output: array<Vec4>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// In powers of two: the exponential of the row max, and by how much another may pass it.
const HEADROOM = 4.0;
const SLACK = 11.0;
const DRAWS = VEC4S;
const INPUTS = vec2u(KEYS, VALUES);

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, lanes: Lanes) {
    let origin = init_thread(grid, lanes);
    if origin.first == OUT_OF_RANGE {
        return;
    }
    let key_head = origin.head / params.group_size;
    let range = steps_of(origin, OWN, STREAMED);
    fetch(INPUTS, key_head, min(range.x, params.keys - 1u));
    var fetched_mask = mask_bits(origin.head, own_position(origin), range.x);
    var own: Own;
    load_own(&own, QUERIES, origin);

    var sums: Sums;
    var row_max = lowest();
    var totals = vec4f();
    for (var first = range.x; first < range.y; first += STREAMED) {
        let seen = seen_bits(first, fetched_mask);
        workgroupBarrier();
        stage(INPUTS);
        workgroupBarrier();
        if first + STREAMED < range.y {
            fetch(INPUTS, key_head, first + STREAMED);
            fetched_mask = mask_bits(origin.head, own_position(origin), first + STREAMED);
        }
        if is_spare_subgroup() || !subgroupAny(seen != 0u) {
            continue;
        }
        var weights = multiply(&own, 0u);
        to_scores(&weights, origin, origin.head, first, seen);
        // A NaN may miss the row max, but it reaches the total.
        var most = vec4f(row_max);
        @unroll for (var i = 0u; i < VEC4S; i++) { most = max(most, weights[i]); }
        var highest = max(max(most.x, most.y), max(most.z, most.w));
        if subgroupAny((highest - row_max) * log2_scale > SLACK) {
            highest = max(highest, from_partner(highest, lowest()));
            let shrink = exp2((row_max - highest) * log2_scale);
            row_max = highest;
            totals *= shrink;
            if first > range.x {
                rescale(&sums, shrink);
            }
        }
        let kept = own_kept_bits(origin, origin.head, first);
        @unroll for (var i = 0u; i < VEC4S; i++) {
            weights[i] = exp2((weights[i] - row_max) * log2_scale + HEADROOM);
            totals += weights[i];
            weights[i] = dropped(weights[i], own_four(kept, i));
        }
        add_weighted(&sums, weights, 1u);
    }

    if is_spare_subgroup() {
        return;
    }
    var total = dot(totals, vec4f(1.0));
    total += from_partner(total, 0.0);
    @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
        let results = results_of(sums[fragment], reciprocal_or_zero(total) * dropout_factor(), exponents[VALUES]);
        @unroll for (var i = 0u; i < SUM_COPIES; i++) {
            let at = address(Extent(params.queries, params.heads, params.value_vec4s), origin, fragment, i);
            if at != OUT_OF_RANGE { output[at] = results[i]; }
        }
    }
    let at = own_address(Extent(params.queries, params.heads, 1u), origin, own_row(), lane / FRAGMENT_M);
    let stored_max = max(times_power(vec4f(row_max), row_max_exponent()).x, lowest());
    if at != OUT_OF_RANGE { stats[at] = vec4f(stored_max, total * exp2(-HEADROOM), 0.0, 0.0); }
}

// output = softmax(queries · keysᵀ · scale) · values, on tensor cores.
//
// Rescaling sums takes a trip through workgroup memory. So a row's peak moves only once a product
// passes it by so much that its exponential would overflow f16.

@group(0) @binding(100) var<storage, read_write> output: array<Quad>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// In powers of two: the exponential of the peak, and by how much another may pass it.
const HEADROOM = 4.0;
const SLACK = 11.0;
const INPUTS = vec2u(KEYS, VALUES);

@compute @workgroup_size(GROUP_THREADS)
fn main(invocation: Invocation, lanes: Lanes) {
    let place = enter(invocation, lanes, false);
    if place.first == NOWHERE {
        return;
    }
    let top = top_of(place);
    let key_head = place.head / params.group;
    let end = min(params.keys, place.first + OWN + params.causal_offset);
    fetch(INPUTS, key_head, 0u);
    var own: Own;
    load_own(&own, QUERIES, place);

    var sums: Sums;
    var peak = LOWEST;
    var totals = vec4f();
    for (var first = 0u; first < end; first += OTHERS) {
        workgroupBarrier();
        stage(INPUTS);
        workgroupBarrier();
        if first + OTHERS < end {
            fetch(INPUTS, key_head, first + OTHERS);
        }
        if first >= top + FRAGMENT + params.causal_offset {
            continue;
        }
        var weights = multiply(&own, 0u);
        if may_hide(top, FRAGMENT, first, OTHERS) {
            hide(&weights, place.head, top + own_row(), first, false);
        }
        // A NaN may miss the peak, but it reaches the total.
        var most = vec4f(peak);
        @unroll for (var i = 0u; i < QUADS; i++) { most = max(most, weights[i]); }
        var highest = max(max(most.x, most.y), max(most.z, most.w));
        if subgroupAny((highest - peak) * rate > SLACK) {
            highest = max(highest, partners(highest, LOWEST));
            let shrink = exp2((peak - highest) * rate);
            peak = highest;
            totals *= shrink;
            if first > 0u {
                rescale(&sums, shrink);
            }
        }
        @unroll for (var i = 0u; i < QUADS; i++) {
            weights[i] = exp2((weights[i] - peak) * rate + HEADROOM);
            totals += weights[i];
        }
        add_weighted(&sums, weights, 1u);
    }

    var total = dot(totals, vec4f(1.0));
    total += partners(total, 0.0);
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        let results = results_of(sums[block], share_of(total), exponents[VALUES]);
        @unroll for (var i = 0u; i < MOVES; i++) {
            let at = address(Extent(params.queries, params.heads, params.value_quads), place, block, i);
            if at != NOWHERE { output[at] = results[i]; }
        }
    }
    let at = address_of(Extent(params.queries, params.heads, 1u), place.head, top + own_row(), lane / FRAGMENT);
    if at != NOWHERE { stats[at] = vec4f(peak, total * exp2(-HEADROOM), 0.0, 0.0); }
}

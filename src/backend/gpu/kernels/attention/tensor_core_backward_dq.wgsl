// The queries' gradient on tensor cores, by the formula of `attention_to_queries.wgsl`.

@group(0) @binding(100) var<storage, read_write> of_queries: array<Quad>;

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
    let own_stats = scaled_stats(stats_of(place.head, top + own_row()));
    var own_queries: Own;
    var own_grads: Own;
    load_own(&own_queries, QUERIES, place);
    load_own(&own_grads, GRAD, place);

    var sums: Sums;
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
        var scores = multiply(&own_queries, 0u);
        var slopes = multiply(&own_grads, 1u);
        if may_hide(top, FRAGMENT, first, OTHERS) {
            hide(&scores, place.head, top + own_row(), first, false);
        }
        @unroll for (var i = 0u; i < QUADS; i++) {
            slopes[i] = slopes_of(exp2((scores[i] - own_stats.x) * rate + own_stats.y), slopes[i], own_stats.zzzz);
        }
        add_slopes(&sums, slopes);
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        let results = slope_results_of(sums[block], KEYS);
        @unroll for (var i = 0u; i < MOVES; i++) {
            let at = address(Extent(params.queries, params.heads, params.key_quads), place, block, i);
            if at != NOWHERE { of_queries[at] = results[i]; }
        }
    }
}

// The queries' gradient on tensor cores, by the formula of `tiled_backward_dq.wgsl`.

@group(0) @binding(100) var<storage, read_write> dq: array<Vec4>;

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
    let own_stats = scaled_stats(stats_of(origin.head, top + own_row()));
    var own_queries: Own;
    var own_grads: Own;
    load_own(&own_queries, QUERIES, origin);
    load_own(&own_grads, GRAD, origin);

    var sums: Sums;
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
        var scores = multiply(&own_queries, 0u);
        var d_scores = multiply(&own_grads, 1u);
        if needs_mask(top, FRAGMENT_M, first, STREAMED) {
            apply_mask(&scores, origin.head, top + own_row(), first, false);
        }
        @unroll for (var i = 0u; i < VEC4S; i++) {
            d_scores[i] = d_scores_of(exp2((scores[i] - own_stats.x) * log2_scale + own_stats.y), d_scores[i], own_stats.zzzz);
        }
        add_d_scores(&sums, d_scores);
    }

    if is_spare_subgroup() {
        return;
    }
    @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
        let results = d_score_results_of(sums[fragment], KEYS);
        @unroll for (var i = 0u; i < SUM_COPIES; i++) {
            let at = address(Extent(params.queries, params.heads, params.key_vec4s), origin, fragment, i);
            if at != OUT_OF_RANGE { dq[at] = results[i]; }
        }
    }
}

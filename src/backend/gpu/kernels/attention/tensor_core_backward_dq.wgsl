// The queries' gradient on tensor cores, by the formula of `tiled_backward.wgsl`.

@group(0) @binding(100) var<storage, read_write> dq: array<Vec4>;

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
    let own_stats = scaled_stats(stats_of(origin.head, own_position(origin)));
    var own_queries: Own;
    var own_grads: Own;
    load_own(&own_queries, QUERIES, origin);
    load_own(&own_grads, GRAD, origin);

    var sums: Sums;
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
        var scores = multiply(&own_queries, 0u);
        var d_scores = multiply(&own_grads, 1u);
        let derivatives = to_scores(&scores, origin, origin.head, first, seen);
        let kept = own_kept_bits(origin, origin.head, first);
        @unroll for (var i = 0u; i < VEC4S; i++) {
            let weights = exp2((scores[i] - own_stats.x) * log2_scale + own_stats.y);
            d_scores[i] = d_scores_of(weights, dropped(d_scores[i], own_four(kept, i)), own_stats.zzzz) * derivatives[i];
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

// The keys' and the values' gradients on tensor cores, by the formulas of `tiled_backward_dkdv.wgsl`.

@group(0) @binding(100) var<storage, read_write> dk: array<Vec4>;
@group(0) @binding(101) var<storage, read_write> dv: array<Vec4>;

const DRAWS = FRAGMENT_M / 4u;
const INPUTS = vec2u(QUERIES, GRAD);

// Each of the three `scaled_stats`, for each query of the step.
var<workgroup> step_stats: array<f32, 3u * STREAMED>;

fn stat_vec4(stat: u32, vector: u32) -> vec4f {
    let at = stat * STREAMED + 4u * vector;
    return vec4f(step_stats[at], step_stats[at + 1u], step_stats[at + 2u], step_stats[at + 3u]);
}

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, lanes: Lanes) {
    let origin = init_thread(grid, lanes);
    if origin.first == OUT_OF_RANGE {
        return;
    }
    let range = steps_of(origin, OWN, STREAMED);
    var own_keys: Own;
    var own_values: Own;
    load_own(&own_keys, KEYS, origin);
    load_own(&own_values, VALUES, origin);

    var key_sums: Sums;
    var value_sums: Sums;
    let end_head = select(0u, (origin.head + 1u) * params.group_size, range.x < range.y);
    for (var head = origin.head * params.group_size; head < end_head; head++) {
        fetch(INPUTS, head, range.x);
        var fetched_stats = stats_of(head, range.x + thread % STREAMED);
        var fetched_mask = mask_bits(head, own_position(origin), range.x);
        for (var first = range.x; first < range.y; first += STREAMED) {
            let seen = seen_bits(first, fetched_mask);
            workgroupBarrier();
            stage(INPUTS);
            if thread < STREAMED {
                let scaled = scaled_stats(fetched_stats);
                @unroll for (var stat = 0u; stat < 3u; stat++) { step_stats[stat * STREAMED + thread] = scaled[stat]; }
            }
            workgroupBarrier();
            if first + STREAMED < range.y {
                fetch(INPUTS, head, first + STREAMED);
                fetched_stats = stats_of(head, first + STREAMED + thread % STREAMED);
                fetched_mask = mask_bits(head, own_position(origin), first + STREAMED);
            }
            if is_spare_subgroup() || !subgroupAny(seen != 0u) {
                continue;
            }
            var weights = multiply(&own_keys, 0u);
            var d_scores = multiply(&own_values, 1u);
            let derivatives = to_scores(&weights, origin, head, first, seen);
            let kept = own_kept_bits(origin, head, first);
            @unroll for (var i = 0u; i < VEC4S; i++) {
                let vector = own_vec4(i);
                let own = exp2((weights[i] - stat_vec4(0u, vector)) * log2_scale + stat_vec4(1u, vector));
                d_scores[i] = d_scores_of(own, dropped(d_scores[i], own_four(kept, i)), stat_vec4(2u, vector)) * derivatives[i];
                weights[i] = dropped(own, own_four(kept, i));
            }
            add_weighted(&value_sums, weights, 1u);
            add_d_scores(&key_sums, d_scores);
        }
    }

    if is_spare_subgroup() {
        return;
    }
    let key_heads = params.heads / params.group_size;
    @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
        let for_keys = d_score_results_of(key_sums[fragment], QUERIES);
        let for_values = results_of(value_sums[fragment], dropout_factor(), exponents[GRAD] - AMAX_EXPONENT);
        @unroll for (var i = 0u; i < SUM_COPIES; i++) {
            let key_at = address(Extent(params.keys, key_heads, params.key_vec4s), origin, fragment, i);
            if key_at != OUT_OF_RANGE { dk[key_at] = for_keys[i]; }
            let value_at = address(Extent(params.keys, key_heads, params.value_vec4s), origin, fragment, i);
            if value_at != OUT_OF_RANGE { dv[value_at] = for_values[i]; }
        }
    }
}

// dq = d_scores · keys, where d_scores = scale · weights · (grad · valuesᵀ − grad · output).

@group(0) @binding(100) var<storage, read_write> dq: array<Vec4>;

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let origin = init_thread(grid, local_index, params.heads, params.queries, true);
    let end = end_of_keys(origin);
    if origin.first == OUT_OF_RANGE || end <= params.first {
        return;
    }
    let key_head = origin.head / params.group_size;
    var own_stats: mat4x4f;
    @unroll for (var r = 0u; r < 4u; r++) {
        own_stats[r] = stats_of(origin.head, origin.first + first_row() + r);
        own_stats[r].y = reciprocal_or_zero(own_stats[r].y) * params.scale;
    }

    var sums = Sums();
    for (var step = params.first; step < end; step++) {
        let first = step * STREAMED;
        let these_keys = rows_of(KEYS, key_head, first);
        let scores = products(rows_of(QUERIES, origin.head, origin.first), these_keys, params.key_vec4s);
        var d_scores = products(rows_of(GRAD, origin.head, origin.first), rows_of(VALUES, key_head, first), params.value_vec4s);
        @unroll for (var r = 0u; r < 4u; r++) {
            let visible = is_visible(origin.head, vec4u(origin.first + first_row() + r), streamed_from(first));
            let weights = exponentials(scores[r], own_stats[r].xxxx) * own_stats[r].y;
            d_scores[r] = select(vec4f(), weights * (d_scores[r] - own_stats[r].z), visible);
        }
        add_weighted(&sums, d_scores, these_keys);
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            let at = address(Extent(params.queries, params.heads, params.key_vec4s), origin, block, r);
            if at != OUT_OF_RANGE {
                if params.first > 0u { sums[block][r] += widened(dq[at]); }
                dq[at] = narrowed(sums[block][r]);
            }
        }
    }
}

// dv = weightsᵀ · grad, and dk = d_scoresᵀ · queries. The steps go through the queries of each head of
// the group in turn, so no two workgroups add to one address.

@group(0) @binding(100) var<storage, read_write> dk: array<Vec4>;
@group(0) @binding(101) var<storage, read_write> dv: array<Vec4>;

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let key_heads = params.heads / params.group_size;
    let origin = init_thread(grid, local_index, key_heads, params.keys, false);
    if origin.first == OUT_OF_RANGE {
        return;
    }
    let steps_a_head = div_ceil(params.queries, STREAMED);

    var key_sums = Sums();
    var value_sums = Sums();
    for (var step = params.first; step < params.end; step++) {
        let head = origin.head * params.group_size + step / steps_a_head;
        let first = step % steps_a_head * STREAMED;
        if first + STREAMED + params.causal_offset <= origin.first {
            continue;
        }
        let these_queries = rows_of(QUERIES, head, first);
        let these_grads = rows_of(GRAD, head, first);
        var weights = products(rows_of(KEYS, origin.head, origin.first), these_queries, params.key_vec4s);
        var d_scores = products(rows_of(VALUES, origin.head, origin.first), these_grads, params.value_vec4s);

        var by_query: mat4x4f;
        @unroll for (var i = 0u; i < 4u; i++) {
            by_query[i] = stats_of(head, first + 4u * lane() + i);
            by_query[i].y = reciprocal_or_zero(by_query[i].y);
        }
        let by_stat = transpose(by_query);
        @unroll for (var r = 0u; r < 4u; r++) {
            let visible = is_visible(head, streamed_from(first), vec4u(origin.first + first_row() + r));
            let row = exponentials(weights[r], by_stat[0]) * by_stat[1];
            weights[r] = select(vec4f(), row, visible);
            d_scores[r] = select(vec4f(), row * params.scale * (d_scores[r] - by_stat[2]), visible);
        }
        add_weighted(&value_sums, weights, these_grads);
        add_weighted(&key_sums, d_scores, these_queries);
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            let key_at = address(Extent(params.keys, key_heads, params.key_vec4s), origin, block, r);
            if key_at != OUT_OF_RANGE {
                if params.first > 0u { key_sums[block][r] += widened(dk[key_at]); }
                dk[key_at] = narrowed(key_sums[block][r]);
            }
            let value_at = address(Extent(params.keys, key_heads, params.value_vec4s), origin, block, r);
            if value_at != OUT_OF_RANGE {
                if params.first > 0u { value_sums[block][r] += widened(dv[value_at]); }
                dv[value_at] = narrowed(value_sums[block][r]);
            }
        }
    }
}

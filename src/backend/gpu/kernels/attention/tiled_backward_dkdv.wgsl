// The values' gradient is weightsᵀ · grad, and the keys' is slopesᵀ · queries. The steps go through the
// queries of each head of the group in turn, so no two workgroups add to one place.

@group(0) @binding(100) var<storage, read_write> of_keys: array<Quad>;
@group(0) @binding(101) var<storage, read_write> of_values: array<Quad>;

@compute @workgroup_size(GROUP_THREADS)
fn main(invocation: Invocation) {
    let key_heads = params.heads / params.group;
    let place = enter(invocation, key_heads, params.keys, false);
    if batch >= params.batches {
        return;
    }
    let steps_a_head = div_ceil(params.queries, OTHERS);

    var key_sums = Sums();
    var value_sums = Sums();
    for (var step = params.first; step < params.end; step++) {
        let head = place.head * params.group + step / steps_a_head;
        let first = step % steps_a_head * OTHERS;
        if first + OTHERS + params.causal_offset <= place.first {
            continue;
        }
        let these_queries = rows_of(QUERIES, head, first);
        let these_grads = rows_of(GRAD, head, first);
        var weights = products(rows_of(KEYS, place.head, place.first), these_queries);
        var slopes = products(rows_of(VALUES, place.head, place.first), these_grads);

        var by_query: mat4x4f;
        @unroll for (var i = 0u; i < 4u; i++) {
            by_query[i] = stats_of(head, first + 4u * lane() + i);
            by_query[i].y = share_of(by_query[i].y);
        }
        let by_stat = transpose(by_query);
        @unroll for (var r = 0u; r < 4u; r++) {
            let seen = sees(head, others_from(first), vec4u(place.first + first_row() + r));
            let row = exponentials(weights[r], by_stat[0]) * by_stat[1];
            weights[r] = select(vec4f(), row, seen);
            slopes[r] = select(vec4f(), row * params.scale * (slopes[r] - by_stat[2]), seen);
        }
        add_weighted(&value_sums, weights, these_grads);
        add_weighted(&key_sums, slopes, these_queries);
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            let key_at = address(Extent(params.keys, key_heads, params.key_quads), place, block, r);
            if key_at != NOWHERE {
                if params.first > 0u { key_sums[block][r] += widened(of_keys[key_at]); }
                of_keys[key_at] = narrowed(key_sums[block][r]);
            }
            let value_at = address(Extent(params.keys, key_heads, params.value_quads), place, block, r);
            if value_at != NOWHERE {
                if params.first > 0u { value_sums[block][r] += widened(of_values[value_at]); }
                of_values[value_at] = narrowed(value_sums[block][r]);
            }
        }
    }
}

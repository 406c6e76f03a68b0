// The queries' gradient is slopes · keys, where slopes = scale · weights · (grad · valuesᵀ − grad · output).

@group(0) @binding(100) var<storage, read_write> of_queries: array<Quad>;

@compute @workgroup_size(GROUP_THREADS)
fn main(invocation: Invocation) {
    let place = enter(invocation, params.heads, params.queries, true);
    let end = end_of_keys(place);
    if batch >= params.batches || end <= params.first {
        return;
    }
    let key_head = place.head / params.group;
    var own_stats: mat4x4f;
    @unroll for (var r = 0u; r < 4u; r++) {
        own_stats[r] = stats_of(place.head, place.first + first_row() + r);
        own_stats[r].y = share_of(own_stats[r].y) * params.scale;
    }

    var sums = Sums();
    for (var step = params.first; step < end; step++) {
        let first = step * OTHERS;
        let these_keys = rows_of(KEYS, key_head, first);
        let scores = products(rows_of(QUERIES, place.head, place.first), these_keys);
        var slopes = products(rows_of(GRAD, place.head, place.first), rows_of(VALUES, key_head, first));
        @unroll for (var r = 0u; r < 4u; r++) {
            let seen = sees(place.head, vec4u(place.first + first_row() + r), others_from(first));
            let weights = exponentials(scores[r], own_stats[r].xxxx) * own_stats[r].y;
            slopes[r] = select(vec4f(), weights * (slopes[r] - own_stats[r].z), seen);
        }
        add_weighted(&sums, slopes, these_keys);
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            let at = address(Extent(params.queries, params.heads, params.key_quads), place, block, r);
            if at != NOWHERE {
                if params.first > 0u { sums[block][r] += widened(of_queries[at]); }
                of_queries[at] = narrowed(sums[block][r]);
            }
        }
    }
}

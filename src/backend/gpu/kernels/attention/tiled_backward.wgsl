// What the backward passes in f32 share: d_scores = weights · (grad · valuesᵀ − grad · output).

// The thread's block of each, for one step. The weights are those that dropout leaves.
struct Gradients {
    weights: mat4x4f,
    d_scores: mat4x4f,
    d_products: mat4x4f,
}

// `head` is that of the queries.
fn gradients_of(origin: Origin, head: u32, first: u32) -> Gradients {
    let key_head = head / params.group_size;
    var block: Gradients;
    @if(OWNS_KEYS) {
        block.weights = products(rows_of(KEYS, key_head, origin.first), rows_of(QUERIES, head, first), params.key_vec4s);
        block.d_scores = products(rows_of(VALUES, key_head, origin.first), rows_of(GRAD, head, first), params.value_vec4s);
    } @else {
        block.weights = products(rows_of(QUERIES, head, origin.first), rows_of(KEYS, key_head, first), params.key_vec4s);
        block.d_scores = products(rows_of(GRAD, head, origin.first), rows_of(VALUES, key_head, first), params.value_vec4s);
    }
    var by_query: mat4x4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        by_query[i] = stats_of(head, select(origin.first + first_row(), streamed_from(first).x, OWNS_KEYS) + i);
        by_query[i].y = reciprocal_or_zero(by_query[i].y);
    }
    let kept = block_kept_bits(origin, head, first);
    @unroll for (var r = 0u; r < 4u; r++) {
        @if(OWNS_KEYS) {
            let by_stat = transpose(by_query);
        } @else {
            let by_stat = mat4x4f(by_query[r].xxxx, by_query[r].yyyy, by_query[r].zzzz, vec4f());
        }
        let scores = row_scores(block.weights[r], origin, head, r, first);
        let is_seen = bitcast<vec4u>(scores.values) != vec4u(infinity_bits() | SIGN_BIT);
        var weights = exponentials(scores.values, by_stat[0]) * by_stat[1];
        // Stats from tensor cores belong to slightly other scores.
        weights = select(weights, vec4f(1.0), weights > vec4f(1.0));
        let d_scores = weights * (dropped(block.d_scores[r], row_kept(kept, r)) * dropout_factor() - by_stat[2]);
        block.weights[r] = select(vec4f(), dropped(weights, row_kept(kept, r)) * dropout_factor(), is_seen);
        block.d_scores[r] = select(vec4f(), d_scores, is_seen);
        block.d_products[r] = select(vec4f(), d_scores * scores.derivatives * params.scale, is_seen);
    }
    return block;
}

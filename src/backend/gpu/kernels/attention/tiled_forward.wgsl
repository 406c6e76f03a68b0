// output = softmax(queries · keysᵀ · scale) · values, by an online softmax: each step rescales the sums
// so far to the new row max.

@group(0) @binding(100) var<storage, read_write> output: array<Vec4>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

fn stats_address(origin: Origin, r: u32) -> u32 {
    let query = min(origin.first + first_row() + r, params.queries - 1u);
    return (batch * params.queries + query) * params.heads + origin.head;
}

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let origin = init_thread(grid, local_index, params.heads);
    let steps = steps_of_keys(origin);
    if origin.first == OUT_OF_RANGE || (params.first > 0u && steps.y <= steps.x) {
        return;
    }
    let extent = Extent(params.queries, params.heads, params.value_vec4s);
    let key_head = origin.head / params.group_size;
    var row_max = vec4f(lowest());
    // This lane's part of each row's total.
    var totals = vec4f();
    var sums = Sums();
    if params.first > 0u {
        @unroll for (var r = 0u; r < 4u; r++) {
            let so_far = stats[stats_address(origin, r)];
            row_max[r] = so_far.x;
            totals[r] = select(0.0, so_far.y, lane() == 0u);
            @unroll for (var block = 0u; block < BLOCKS; block++) {
                let at = address(extent, origin, block, r);
                if at != OUT_OF_RANGE { sums[block][r] = widened(output[at]) * so_far.y; }
            }
        }
    }

    for (var step = steps.x; step < steps.y; step++) {
        let first = step * STREAMED;
        var weights = products(rows_of(QUERIES, origin.head, origin.first), rows_of(KEYS, key_head, first), params.key_vec4s);
        var highest = row_max;
        @unroll for (var r = 0u; r < 4u; r++) {
            let row = row_scores(weights[r], origin, origin.head, r, first).values;
            // A NaN may miss the row max, but it reaches the total.
            highest[r] = max(highest[r], max(max(row.x, row.y), max(row.z, row.w)));
            weights[r] = row;
        }
        highest = across_lanes(highest, true);
        let shrink = exponentials(row_max, highest);
        row_max = highest;
        let kept = block_kept_bits(origin, origin.head, first);
        @unroll for (var r = 0u; r < 4u; r++) {
            weights[r] = exponentials(weights[r], vec4f(row_max[r]));
            totals[r] = totals[r] * shrink[r] + dot(weights[r], vec4f(1.0));
            weights[r] = dropped(weights[r], row_kept(kept, r)) * dropout_factor();
            @unroll for (var block = 0u; block < BLOCKS; block++) {
                sums[block][r] *= shrink[r];
            }
        }
        add_weighted(&sums, weights, rows_of(VALUES, key_head, first));
    }

    totals = across_lanes(totals, false);
    storageBarrier();
    @unroll for (var r = 0u; r < 4u; r++) {
        @unroll for (var block = 0u; block < BLOCKS; block++) {
            let at = address(extent, origin, block, r);
            if at != OUT_OF_RANGE { output[at] = narrowed(sums[block][r] * reciprocal_or_zero(totals[r])); }
        }
        if lane() == 0u && address(extent, origin, 0u, r) != OUT_OF_RANGE {
            stats[stats_address(origin, r)] = vec4f(row_max[r], totals[r], 0.0, 0.0);
        }
    }
}

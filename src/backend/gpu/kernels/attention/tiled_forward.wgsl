// output = softmax(queries · keysᵀ · scale) · values. Each step rescales the sums so far to the
// greatest product so far.

@group(0) @binding(100) var<storage, read_write> output: array<Quad>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec4f>;

// Folds a value for each of the thread's four rows over all lanes.
fn across_lanes(own: vec4f, takes_max: bool) -> vec4f {
    workgroupBarrier();
    tile[thread] = own;
    workgroupBarrier();
    var folded = tile[thread - lane()];
    @unroll for (var i = 1u; i < LANES; i++) {
        let next = tile[thread - lane() + i];
        folded = select(folded + next, max(folded, next), takes_max);
    }
    return folded;
}

fn stats_address(place: Place, r: u32) -> u32 {
    let query = min(place.first + first_row() + r, params.queries - 1u);
    return (batch * params.queries + query) * params.heads + place.head;
}

@compute @workgroup_size(GROUP_THREADS)
fn main(invocation: Invocation) {
    let place = enter(invocation, params.heads, params.queries, true);
    let end = end_of_keys(place);
    if batch >= params.batches || end <= params.first {
        return;
    }
    let extent = Extent(params.queries, params.heads, params.value_quads);
    let key_head = place.head / params.group;
    var peaks = vec4f(LOWEST);
    // This lane's part of each row's total.
    var totals = vec4f();
    var sums = Sums();
    if params.first > 0u {
        @unroll for (var r = 0u; r < 4u; r++) {
            let so_far = stats[stats_address(place, r)];
            peaks[r] = so_far.x;
            totals[r] = select(0.0, so_far.y, lane() == 0u);
            @unroll for (var block = 0u; block < BLOCKS; block++) {
                let at = address(extent, place, block, r);
                if at != NOWHERE { sums[block][r] = widened(output[at]) * so_far.y; }
            }
        }
    }

    for (var step = params.first; step < end; step++) {
        let first = step * OTHERS;
        var weights = products(rows_of(QUERIES, place.head, place.first), rows_of(KEYS, key_head, first));
        var highest = peaks;
        @unroll for (var r = 0u; r < 4u; r++) {
            let seen = sees(place.head, vec4u(place.first + first_row() + r), others_from(first));
            let row = select(vec4f(-infinity()), weights[r], seen);
            // A NaN may miss the peak, but it reaches the total.
            highest[r] = max(highest[r], max(max(row.x, row.y), max(row.z, row.w)));
            weights[r] = row;
        }
        highest = across_lanes(highest, true);
        let shrink = exponentials(peaks, highest);
        peaks = highest;
        @unroll for (var r = 0u; r < 4u; r++) {
            weights[r] = exponentials(weights[r], vec4f(peaks[r]));
            totals[r] = totals[r] * shrink[r] + dot(weights[r], vec4f(1.0));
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
            let at = address(extent, place, block, r);
            if at != NOWHERE { output[at] = narrowed(sums[block][r] * share_of(totals[r])); }
        }
        if lane() == 0u && address(extent, place, 0u, r) != NOWHERE {
            stats[stats_address(place, r)] = vec4f(peaks[r], totals[r], 0.0, 0.0);
        }
    }
}

// A scan in which several threads share each chunk. They move it through workgroup memory side by side, and there
// each scans ITEMS neighbours.

var<workgroup> tile: array<Value, ITEMS * THREADS>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let threads = params.chunk / ITEMS;
    let rank = thread % threads;
    let chunks = div_ceil(params.size, params.chunk);
    let own = workgroup_index(grid) * (THREADS / threads) + thread / threads;
    // Spare threads repeat the last chunk.
    let chunk = min(own, params.rows.count * chunks - 1u);
    let coord = locate(chunk, chunks);
    let first = coord.index * params.chunk + rank;
    let first_slot = (thread - rank) * ITEMS + rank;
    @unroll for (var i = 0u; i < ITEMS; i++) {
        let index = first + i * threads;
        tile[first_slot + i * threads] = select(identity(), term_at(address(coord, min(index, params.size - 1u))), index < params.size);
    }
    workgroupBarrier();

    var running: array<Value, ITEMS>;
    running[0] = tile[thread * ITEMS];
    @unroll for (var i = 1u; i < ITEMS; i++) { running[i] = combine(REDUCER, running[i - 1u], tile[thread * ITEMS + i]); }
    // Each thread's last slot becomes the total up to there, over twice as many threads in each step.
    let last = thread * ITEMS + ITEMS - 1u;
    var total = running[ITEMS - 1u];
    for (var distance = 1u; distance < threads; distance *= 2u) {
        tile[last] = total;
        workgroupBarrier();
        if rank >= distance { total = combine(REDUCER, tile[last - distance * ITEMS], total); }
        workgroupBarrier();
    }
    @if(TOTALS) {
        if rank + 1u == threads && own == chunk { output[chunk] = output_of(total); }
    } @else {
        tile[last] = total;
        workgroupBarrier();
        var before = identity();
        if rank > 0u { before = tile[last - ITEMS]; }
        workgroupBarrier();
        @unroll for (var i = 0u; i < ITEMS; i++) { tile[thread * ITEMS + i] = combine(REDUCER, before, running[i]); }
        workgroupBarrier();
        let carry = carry_of(chunk, coord);
        @unroll for (var i = 0u; i < ITEMS; i++) {
            let index = first + i * threads;
            if index < params.size && own == chunk {
                output[coord.row * params.size + index] = output_of(combine(REDUCER, carry, tile[first_slot + i * threads]));
            }
        }
    }
}

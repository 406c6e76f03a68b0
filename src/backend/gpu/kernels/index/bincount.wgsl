// A workgroup counts one tile of a row. If IS_SHARED, it adds to the output only once for each bin.

@group(0) @binding(1) var<storage, read> positions: array<u32>;
@group(0) @binding(100) var<storage, read_write> counts: array<atomic<u32>>;

@if(IS_SHARED) {
    var<workgroup> own_counts: array<atomic<u32>, SHARED_BINS>;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tiles = div_ceil(params.row_len, TILE);
    let row = workgroup_index(grid) / tiles;
    if row >= params.rows {
        return;
    }
    @if(IS_SHARED) {
        for (var bin = thread; bin < params.bins; bin += THREADS) {
            atomicStore(&own_counts[bin], 0u);
        }
        workgroupBarrier();
    }
    let first = workgroup_index(grid) % tiles * TILE;
    for (var index = first + thread; index < min(first + TILE, params.row_len); index += THREADS) {
        // A negative position wraps around, to beyond every bin.
        let bin = positions[params.offset + row * params.row_len + index];
        if bin < params.bins {
            @if(IS_SHARED) {
                atomicAdd(&own_counts[bin], 1u);
            } @else {
                atomicAdd(&counts[row * params.bins + bin], 1u);
            }
        }
    }
    @if(IS_SHARED) {
        workgroupBarrier();
        for (var bin = thread; bin < params.bins; bin += THREADS) {
            let count = atomicLoad(&own_counts[bin]);
            if count > 0u {
                atomicAdd(&counts[row * params.bins + bin], count);
            }
        }
    }
}

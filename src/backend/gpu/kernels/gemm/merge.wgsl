// Adds up the partial products of a split matmul, always in the same order, and runs the epilogue.
// SHARERS threads take turns at the terms of each sum.

const UNROLL = 4u;
const SUMS = THREADS / SHARERS;

@group(0) @binding(1) var<storage, read> partials: array<Sums>;
@if(IS_SHARED) {
    var<workgroup> shares: array<Sums, THREADS>;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let count = params.matrices * params.m * params.n / LANES;
    let own = workgroup_index(grid) * SUMS + thread % SUMS;
    let index = min(own, count - 1u);
    let column = LANES * index % params.n;
    var position = LANES * index;
    @if(IS_PLACED) {
        let row = position / params.n;
        position = position_in_c(row / params.m, row % params.m, column);
    }
    let prefetched = prefetch(position, column);
    var sum = partials[thread / SUMS * count + index];
    for (var first = thread / SUMS + SHARERS; first < params.splits; first += UNROLL * SHARERS) {
        var batch = Sums();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let split = first + i * SHARERS;
            batch += select(Sums(), partials[min(split, params.splits - 1u) * count + index], split < params.splits);
        }
        sum += batch;
    }
    @if(IS_SHARED) {
        shares[thread] = sum;
        workgroupBarrier();
        @unroll for (var i = 1u; i < SHARERS; i++) { sum += shares[thread % SUMS + i * SUMS]; }
    }
    if thread < SUMS && own < count {
        run_epilogue(position, column, sum, prefetched);
    }
}

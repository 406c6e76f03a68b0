// Adds up the partial products of a split matmul, always in the same order, and runs the epilogue.

const UNROLL = 4u;

@group(0) @binding(1) var<storage, read> partials: array<Sums>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let count = params.matrices * params.m * params.n / LANES;
    let index = global_index(grid, thread);
    if index >= count {
        return;
    }
    let prefetched = prefetch(LANES * index, LANES * index % params.n);
    var sum = partials[index];
    for (var first = 1u; first < params.splits; first += UNROLL) {
        var batch = Sums();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let partial = partials[min(first + i, params.splits - 1u) * count + index];
            batch += select(Sums(), partial, first + i < params.splits);
        }
        sum += batch;
    }
    run_epilogue(LANES * index, LANES * index % params.n, sum, prefetched);
}

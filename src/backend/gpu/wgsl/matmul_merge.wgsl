// Adds up the partial products of a split matmul, always in the same order, and runs the epilogue.

const UNROLL = 4u;

@group(0) @binding(1) var<storage, read> partials: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let count = params.matrices * params.m * params.n;
    let position = global_index(invocation);
    if position >= count {
        return;
    }
    var sum = 0.0;
    for (var first = 0u; first < params.splits; first += UNROLL) {
        var batch = 0.0;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let partial = partials[min(first + i, params.splits - 1u) * count + position];
            batch += select(0.0, partial, first + i < params.splits);
        }
        sum += batch;
    }
    finish(position, position % params.n, sum);
}

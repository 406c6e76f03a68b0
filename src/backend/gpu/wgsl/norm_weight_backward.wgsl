// Σ grad · n down each column of each BAND of normalised rows n. A thread owns one such sum.

@group(0) @binding(2) var<storage, read> stats: array<f32>;
@group(0) @binding(3) var<storage, read> grad: array<f32>;
@group(0) @binding(100) var<storage, read_write> sums: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let index = global_index(invocation);
    let first = index / params.width * BAND;
    let column = index % params.width;
    if first >= params.rows {
        return;
    }
    var sum = 0.0;
    @unroll for (var i = 0u; i < BAND; i++) {
        let row = min(first + i, params.rows - 1u);
        let value = centred(row, column, origin_of(row), stats[at(1u, row, 1u)]);
        let term = grad[at(2u, row, column)] * (value * stats[at(1u, row, 0u)]);
        sum += select(0.0, term, first + i < params.rows);
    }
    sums[index] = sum;
}

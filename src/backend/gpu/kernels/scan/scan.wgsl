// The running fold of each line, by REDUCER. A thread folds one chunk of a line. If there are
// several, a first dispatch writes only their TOTALS; these are scanned in turn, and the last
// dispatch CARRIES them into the later chunks.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@if(CARRIES) {
    @group(0) @binding(2) var<storage, read> scanned_totals: array<Value>;
}
@group(0) @binding(100) var<storage, read_write> output: array<Outcome>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = global_index(invocation);
    let chunks = div_ceil(params.size, params.chunk);
    if position >= params.rows.count * chunks {
        return;
    }
    let spot = locate(position, chunks);
    var carry = identity();
    @if(CARRIES) {
        if spot.place > 0u {
            carry = scanned_totals[position - params.rows.inner];
        }
    }
    let first = spot.place * params.chunk;
    let start = dense_address(spot, first, params.size);
    var running = identity();
    for (var i = 0u; i < min(params.chunk, params.size - first); i++) {
        running = combine(REDUCER, running, term_at(address(spot, first + i)));
        if !TOTALS {
            output[start + i * params.rows.inner] = outcome_of(combine(REDUCER, carry, running));
        }
    }
    if TOTALS {
        output[position] = outcome_of(running);
    }
}

// Reduces the terms of each output with REDUCER. Long runs are split into chunks, each with a thread
// group and a partial result of its own, so the output is [splits, outputs]. `common/accumulator.rs`
// declares the types, and `shader/program` the terms and the epilogue.

// Loads in flight for each thread.
const UNROLL = 8u;

// What a thread accumulates its own terms in.
@if(SUMS_TRIPLES) {
    fn empty() -> Triple { return Triple(); }
    fn own_term(x: Element) -> Triple { return triple(x, SQUARES, word(0u)); }
    fn joined(a: Triple, b: Triple) -> Triple { return a + b; }
    fn partial_of(own: Triple) -> Value { return scaled_from_triple(own, SQUARES); }
} @else {
    fn empty() -> Value { return identity(); }
    fn own_term(x: Element) -> Value { return term_of(x); }
    fn joined(a: Value, b: Value) -> Value { return combine(REDUCER, a, b); }
    fn partial_of(own: Value) -> Value { return own; }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let split = member.thread_group / params.outputs;
    let starts = starts_of(member.thread_group % params.outputs);
    let end = min(params.terms, (split + 1u) * params.chunk);

    var own = empty();
    let stride = UNROLL * params.thread_group.size;
    for (var first = split * params.chunk + member.rank; first < end; first += stride) {
        var batch = empty();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let term = first + i * params.thread_group.size;
            let value = own_term(element_at(starts, min(term, end - 1u)));
            batch = joined(batch, select(empty(), value, term < end));
        }
        own = joined(own, batch);
    }
    let total = thread_group_reduce(REDUCER, member, partial_of(own));
    if member.rank == 0u && split < params.splits {
        run_epilogue(member.thread_group, 0u, output_of(total), Prefetched());
    }
}

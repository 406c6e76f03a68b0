// Folds the terms of each output with REDUCER. Long runs are split into chunks, each with a team
// and a partial result of its own, so the output is [splits, outputs].
// `kernels/folding.rs` declares the types, and `kernels/program` the terms and the epilogue.

// Loads in flight for each thread.
const UNROLL = 8u;

// What a thread folds its own terms in.
@if(BRACKETS) {
    fn blank() -> Bracket { return Bracket(); }
    fn own_term(x: Element) -> Bracket { return bracket(x, SQUARES, word(0u)); }
    fn joined(a: Bracket, b: Bracket) -> Bracket { return a + b; }
    fn share_of(own: Bracket) -> Value { return scaled_from_bracket(own, SQUARES); }
} @else {
    fn blank() -> Value { return identity(); }
    fn own_term(x: Element) -> Value { return term_of(x); }
    fn joined(a: Value, b: Value) -> Value { return combine(REDUCER, a, b); }
    fn share_of(own: Value) -> Value { return own; }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let split = member.team / params.outputs;
    let starts = starts_of(member.team % params.outputs);
    let end = min(params.terms, (split + 1u) * params.chunk);

    var own = blank();
    let stride = UNROLL * params.team.size;
    for (var first = split * params.chunk + member.rank; first < end; first += stride) {
        var batch = blank();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let term = first + i * params.team.size;
            let value = own_term(element_at(starts, min(term, end - 1u)));
            batch = joined(batch, select(blank(), value, term < end));
        }
        own = joined(own, batch);
    }
    let total = team_fold(REDUCER, member, share_of(own));
    if member.rank == 0u && split < params.splits {
        finish(member.team, 0u, outcome_of(total), Ahead());
    }
}

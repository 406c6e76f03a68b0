// Matmul for shapes that would leave a tile mostly empty. Each element of C is the dot product
// of one team.

// Loads in flight for each thread, from each operand.
const UNROLL = 8u;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let column = member.team % params.n;
    let row = member.team / params.n % params.m;
    let part = part_of(member.team / params.n / params.m);
    let starts = cursors_at(part.batch_offsets, vec2u(row, column), 0u);

    var sum = 0.0;
    let stride = UNROLL * params.team.size;
    for (var first = part.first_k + member.rank; first < part.end_k; first += stride) {
        var batch = 0.0;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let k = first + i * params.team.size;
            let along = vec2u(0u, min(k, part.end_k - 1u));
            batch += select(0.0, a_load(a_advance(starts.a, along)) * b_load(b_advance(starts.b, along)), k < part.end_k);
        }
        sum += batch;
    }
    sum = team_fold(SUM, member, sum);
    if member.rank == 0u && part.split < params.splits {
        finish(member.team, column, sum, Ahead());
    }
}

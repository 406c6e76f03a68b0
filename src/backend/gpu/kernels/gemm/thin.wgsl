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
    let left = params.operands[SIDE_A];
    let right = params.operands[SIDE_B];
    let lines = part.bases + vec2u(row * left.line_stride, column * right.line_stride);

    var sum = 0.0;
    let stride = UNROLL * params.team.size;
    for (var first = part.first_k + member.rank; first < part.end_k; first += stride) {
        var batch = 0.0;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let k = first + i * params.team.size;
            let at = lines + min(k, part.end_k - 1u) * vec2u(left.k_stride, right.k_stride);
            batch += select(0.0, element_of_a(at.x) * element_of_b(at.y), k < part.end_k);
        }
        sum += batch;
    }
    sum = team_fold(SUM, member, sum);
    if member.rank == 0u && part.split < params.splits {
        finish(member.team, column, sum, Ahead());
    }
}

// y = exp(x) / Σ exp(x), along rows.

@group(0) @binding(100) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let stats = row_stats(member);
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        y[row * params.width + column] = probability(row, column, stats);
    }
}

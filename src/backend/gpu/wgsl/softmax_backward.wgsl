// dx = y · (grad − Σ grad · y), along rows.

@group(0) @binding(1) var<storage, read> y: array<f32>;
@group(0) @binding(2) var<storage, read> grad: array<f32>;
@group(0) @binding(100) var<storage, read_write> dx: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    var along = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        along += grad[at(1u, row, column)] * y[at(0u, row, column)];
    }
    along = team_fold(SUM, member, along);
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let centred = grad[at(1u, row, column)] - along;
        dx[row * params.width + column] = y[at(0u, row, column)] * centred;
    }
}

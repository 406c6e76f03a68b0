// y = x · scale · weight, where a row's scale is 1 / √(mean(x²) + eps).

@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<f32>;
@group(0) @binding(100) var<storage, read_write> y: array<f32>;
@group(0) @binding(101) var<storage, read_write> scales: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    var squares = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let value = x[at(0u, row, column)];
        squares += value * value;
    }
    let scale = inverseSqrt(team_fold(SUM, member, squares) / f32(params.width) + params.eps);
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        y[row * params.width + column] = x[at(0u, row, column)] * scale * weight[at(1u, 0u, column)];
    }
    if leads_row(member) {
        scales[row] = scale;
    }
}

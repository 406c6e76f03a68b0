// dx = scale · (g − n · mean(g · n)), with g = grad · weight and n = x · scale.

@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> weight: array<f32>;
@group(0) @binding(3) var<storage, read> scales: array<f32>;
@group(0) @binding(4) var<storage, read> grad: array<f32>;
@group(0) @binding(100) var<storage, read_write> dx: array<f32>;

fn weighted_grad(row: u32, column: u32) -> f32 {
    return grad[at(3u, row, column)] * weight[at(1u, 0u, column)];
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let scale = scales[at(2u, row, 0u)];
    var along = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        along += weighted_grad(row, column) * (x[at(0u, row, column)] * scale);
    }
    along = team_fold(SUM, member, along) / f32(params.width);
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let normalized = x[at(0u, row, column)] * scale;
        dx[row * params.width + column] = scale * (weighted_grad(row, column) - normalized * along);
    }
}

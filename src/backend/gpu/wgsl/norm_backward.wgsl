// dx = scale · (g − mean(g) − n · mean(g · n)), with g = grad · weight and n the normalised row.
// An RMS norm leaves out mean(g).

@group(0) @binding(2) var<storage, read> weight: array<f32>;
@group(0) @binding(3) var<storage, read> stats: array<f32>;
@group(0) @binding(4) var<storage, read> grad: array<f32>;
@group(0) @binding(100) var<storage, read_write> dx: array<f32>;

fn weighted_grad(row: u32, column: u32) -> f32 {
    return grad[at(3u, row, column)] * weight[at(1u, 0u, column)];
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let origin = origin_of(row);
    let scale = stats[at(2u, row, 0u)];
    let mean = stats[at(2u, row, 1u)];
    var along = 0.0;
    var total = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let g = weighted_grad(row, column);
        along += g * (centred(row, column, origin, mean) * scale);
        total += g;
    }
    along = team_fold(SUM, member, along) / f32(params.width);
    var common_part = 0.0;
    @if(CENTRES) {
        common_part = team_fold(SUM, member, total) / f32(params.width);
    }
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let normalized = centred(row, column, origin, mean) * scale;
        let g = weighted_grad(row, column) - common_part;
        dx[row * params.width + column] = scale * (g - normalized * along);
    }
}

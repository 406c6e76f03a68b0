// y = c · scale · weight + bias, where c is the centred row and its scale is 1 / √(mean(c²) + eps).

@group(0) @binding(2) var<storage, read> weight: array<f32>;
@if(CENTRES) {
    @group(0) @binding(3) var<storage, read> bias: array<f32>;
}
@group(0) @binding(100) var<storage, read_write> y: array<f32>;
@group(0) @binding(101) var<storage, read_write> stats: array<vec2f>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let origin = origin_of(row);
    var mean = 0.0;
    @if(CENTRES) {
        for (var column = member.rank; column < width_for(member); column += params.team_size) {
            mean += centred(row, column, origin, 0.0);
        }
        mean = team_fold(SUM, member, mean) / f32(params.width);
    }
    var squares = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        let value = centred(row, column, origin, mean);
        squares += value * value;
    }
    let scale = inverseSqrt(team_fold(SUM, member, squares) / f32(params.width) + params.eps);
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        var value = centred(row, column, origin, mean) * scale * weight[at(1u, 0u, column)];
        @if(CENTRES) {
            value += bias[at(2u, 0u, column)];
        }
        y[row * params.width + column] = value;
    }
    if leads_row(member) {
        stats[row] = vec2f(scale, mean);
    }
}

// y = c · scale · weight + bias, where c is the centred row and its scale is 1 / √(mean(c²) + eps).

@group(0) @binding(101) var<storage, read_write> stats: array<vec2f>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let origin = origin_of(row);
    var mean = 0.0;
    @if(CENTRES) {
        var sums = vec4f();
        for (var first = 0u; first < width_for(member); first += batch_width()) {
            @unroll for (var i = 0u; i < HELD / 4u; i++) {
                let column = quad_column(member, first, i);
                sums += within_row(column, centred(row, column, origin, 0.0));
            }
        }
        mean = row_sum(member, sums) / f32(params.width);
    }
    var squares = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < HELD / 4u; i++) {
            let column = quad_column(member, first, i);
            let values = within_row(column, centred(row, column, origin, mean));
            squares += values * values;
        }
    }
    let scale = inverseSqrt(row_sum(member, squares) / f32(params.width) + params.eps);
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.team_size) {
        var values = centred(row, column, origin, mean) * scale * weight_quad(0u, column);
        @if(CENTRES) {
            values += bias_quad(0u, column);
        }
        store_quad(row, column, values);
    }
    if leads_row(member) {
        stats[row] = vec2f(scale, mean);
    }
}

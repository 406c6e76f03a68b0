// y = c · scale · weight + bias, where c is the centred row and its scale is 1 / √(mean(c²) + eps).

@group(0) @binding(101) var<storage, read_write> stats: array<vec2f>;

// The team adds up brackets, so that neither a sum nor a square leaves the range of f32.
alias Value = Bracket;
const SUM = 0u;

fn combine(reducer: u32, a: Value, b: Value) -> Value { return a + b; }

fn quad_sum(column: u32, values: vec4f, squares: bool) -> Bracket {
    let own = within_row(column, values);
    return (bracket(own.x, squares, params.zero) + bracket(own.y, squares, params.zero))
        + (bracket(own.z, squares, params.zero) + bracket(own.w, squares, params.zero));
}

fn row_mean(member: Member, own: Bracket, squares: bool) -> Scaled {
    return divide_scaled(scaled_from_bracket(team_fold(SUM, member, own), squares), f32(params.width));
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    let origin = origin_of(row);
    var mean = 0.0;
    @if(CENTRES) {
        var sums = Bracket();
        for (var first = 0u; first < width_for(member); first += batch_width()) {
            @unroll for (var i = 0u; i < HELD / 4u; i++) {
                let column = quad_column(member, first, i);
                sums += quad_sum(column, centred(row, column, origin, 0.0), false);
            }
        }
        mean = f32_from_scaled(row_mean(member, sums, false));
    }
    var squares = Bracket();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < HELD / 4u; i++) {
            let column = quad_column(member, first, i);
            squares += quad_sum(column, centred(row, column, origin, mean), true);
        }
    }
    let scale = root_of_scaled(add_scaled(row_mean(member, squares, true), scaled_from_f32(params.eps)), true);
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

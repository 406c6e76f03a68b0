// dx = y · (grad − Σ grad · y), along rows.

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let row = row_for(member);
    var products = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < HELD / 4u; i++) {
            let column = quad_column(member, first, i);
            products += within_row(column, grad_quad(row, column) * y_quad(row, column));
        }
    }
    let along = row_sum(member, products);
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.team.size) {
        store_quad(row, column, y_quad(row, column) * (grad_quad(row, column) - along));
    }
}

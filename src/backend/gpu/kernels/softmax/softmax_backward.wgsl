// dx = y · (grad − Σ grad · y), along rows.

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let row = row_for(member);
    var products = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < ITEMS / 4u; i++) {
            let column = vec4_column(member, first, i);
            products += within_row(column, grad_vec4(row, column) * y_vec4(row, column));
        }
    }
    let inner_product = row_sum(member, products);
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.thread_group.size) {
        store_vec4(row, column, y_vec4(row, column) * (grad_vec4(row, column) - inner_product));
    }
}

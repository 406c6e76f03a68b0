// dx = grad · (softmax(x) − one_hot(label)), for each row. It is stored in vectors whatever the width:
// one belongs to the row that it starts in, and may run on into the next rows.

@group(0) @binding(2) var<storage, read> labels: array<u32>;

struct Row {
    stats: Stats,
    label: u32,
    grad: f32,
}

fn row_at(row: u32) -> Row {
    let stats = Stats(saved_at(row, 0u), saved_at(row, 1u));
    return Row(stats, labels[at(1u, row, 0u)], grad_at(row, 0u));
}

fn gradient(own: Row, column: u32, logit: f32) -> f32 {
    return own.grad * (probability(logit, own.stats) - f32(column == own.label));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let row = row_for(member);
    let own = row_at(row);
    let start = row * params.width;
    var column = (0u - start) % 4u + 4u * member.rank;
    for (; column + 4u <= width_for(member); column += 4u * params.thread_group.size) {
        var values = x_vec4(row, column);
        @unroll for (var lane = 0u; lane < 4u; lane++) {
            values[lane] = gradient(own, column + lane, values[lane]);
        }
        store_vec4(row, column, values);
    }
    if column < width_for(member) {
        var values = vec4f();
        for (var lane = 0u; lane < 4u; lane++) {
            let later = min(row + (column + lane) / params.width, params.rows - 1u);
            let place = (column + lane) % params.width;
            let value = gradient(row_at(later), place, x_at(later, place));
            values = select(values, vec4f(value), LANES == vec4u(lane));
        }
        store_vec4(row, column, values);
    }
}

// Part of both triangular solves. The inputs' views make any triangle a lower one.

@group(0) @binding(2) var<storage, read> b: array<f32>;

fn b_at(task: Task, row: u32, column: u32) -> f32 {
    return b[task.starts.y + row * params.b.row_stride + column * params.b.column_stride];
}

fn over_diagonal(value: f32, diagonal: f32) -> f32 {
    @if(IS_UNIT) { return value; } @else { return div_f32(value, diagonal); }
}

fn store(task: Task, row: u32, column: u32, value: f32) {
    let own_row = select(row, params.rows - 1u - row, IS_UPPER);
    output[(task.matrix * params.rows + own_row) * params.columns + column] = value;
}

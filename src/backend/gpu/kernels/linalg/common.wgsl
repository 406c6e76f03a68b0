// Part of every linear-algebra kernel. A workgroup has GROUP threads.

@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(100) var<storage, read_write> output: array<f32>;

// What a workgroup works on.
struct Task {
    matrix: u32,
    part: u32,
    // Where the matrix starts in each input.
    starts: vec2u,
}

fn task_of(grid: Grid) -> Task {
    let matrix = workgroup_index(grid) / params.parts;
    let starts = vec2u(params.a.offset, params.b.offset) + distances(matrix, 0u, params.batch_rank);
    return Task(matrix, workgroup_index(grid) % params.parts, starts);
}

fn a_at(task: Task, row: u32, column: u32) -> f32 {
    return a[task.starts.x + row * params.a.row_stride + column * params.a.column_stride];
}

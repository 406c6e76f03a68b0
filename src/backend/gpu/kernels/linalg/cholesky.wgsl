// The Cholesky factor of a panel with up to WIDTH columns. A thread keeps a row in registers. Every workgroup
// factors the square at the top again, and its other threads take a share of the rows below.
//
// Each step shifts the rows one place to the left, so the loop indexes registers by constants and need not
// be unrolled.

// The current column of the square, from its diagonal down. Steps take turns with the halves.
var<workgroup> pivot_columns: array<f32, 2u * WIDTH>;

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    let is_in_square = thread < params.columns;
    let i = select(thread + task.part * (GROUP - params.columns), thread, is_in_square);
    var row: array<f32, WIDTH>;
    @unroll for (var k = 0u; k < WIDTH; k++) {
        if i < params.rows && k < params.columns && k <= i {
            row[k] = a_at(task, i, k);
        }
    }
    let writes = i < params.rows && (!is_in_square || task.part == 0u);
    for (var j = 0u; j < params.columns; j++) {
        let half = (j & 1u) * WIDTH;
        if thread < WIDTH {
            pivot_columns[half + (thread - j) % WIDTH] = select(0.0, row[0], is_in_square && thread >= j);
        }
        workgroupBarrier();
        let pivot = pivot_columns[half];
        let multiplier = div_f32(row[0], pivot);
        if writes {
            let root = only_if(is_finite(pivot) && pivot > 0.0, sqrt_f32(pivot));
            let entry = select(div_f32(row[0], root), root, i == j);
            output[(task.matrix * params.columns + j) * params.rows + i] = select(0.0, entry, i >= j);
        }
        @unroll for (var k = 1u; k < WIDTH; k++) {
            row[k - 1u] = fma(-multiplier, pivot_columns[half + k], row[k]);
        }
    }
}

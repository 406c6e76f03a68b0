// Forward substitution for many right-hand sides, with up to WIDTH rows. A thread keeps one in registers. Each
// step shifts it one place up, so the loop indexes registers by constants and need not be unrolled.

const VEC4S = WIDTH / 4u;

// Each column of the triangle from its diagonal down, and then zeros.
var<workgroup> triangle: array<vec4f, WIDTH * VEC4S>;

fn load_triangle(task: Task, thread: u32) {
    for (var at = thread; at < params.rows * VEC4S; at += GROUP) {
        let column = at / VEC4S;
        let first_row = column + at % VEC4S * 4u;
        var entries = vec4f();
        @unroll for (var k = 0u; k < 4u; k++) {
            if first_row + k < params.rows {
                entries[k] = a_at(task, first_row + k, column);
            }
        }
        triangle[at] = entries;
    }
}

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    let column = task.part * GROUP + thread;
    var values: array<f32, WIDTH>;
    @unroll for (var i = 0u; i < WIDTH; i++) {
        if i < params.rows && column < params.columns {
            values[i] = b_at(task, i, column);
        }
    }
    load_triangle(task, thread);
    workgroupBarrier();
    if column >= params.columns {
        return;
    }
    for (var j = 0u; j < params.rows; j++) {
        var entries: array<vec4f, VEC4S>;
        @unroll for (var k = 0u; k < VEC4S; k++) {
            entries[k] = triangle[j * VEC4S + k];
        }
        let unknown = over_diagonal(values[0], entries[0].x);
        store(task, j, column, unknown);
        @unroll for (var i = 1u; i < WIDTH; i++) {
            values[i - 1u] = fma(-entries[i / 4u][i % 4u], unknown, values[i]);
        }
    }
}

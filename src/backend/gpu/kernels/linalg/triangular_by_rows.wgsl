// Forward substitution for one right-hand side. A thread owns a row, and each step publishes one unknown.

// A thread loads this many entries of its row at once, so that their latencies overlap. It divides GROUP.
const AHEAD = 16u;

var<workgroup> solved: array<f32, GROUP>;

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) row: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    var value = 0.0;
    var diagonal = 1.0;
    if row < params.rows {
        value = b_at(task, row, task.part);
        diagonal = a_at(task, row, row);
    }
    for (var first = 0u; first < params.rows; first += AHEAD) {
        var entries: array<f32, AHEAD>;
        @unroll for (var k = 0u; k < AHEAD; k++) {
            if row < params.rows && first + k < row {
                entries[k] = a_at(task, row, first + k);
            }
        }
        @unroll for (var k = 0u; k < AHEAD; k++) {
            if row == first + k {
                solved[row] = over_diagonal(value, diagonal);
            }
            workgroupBarrier();
            value = fma(-entries[k], solved[first + k], value);
        }
    }
    if row < params.rows {
        store(task, row, task.part, solved[row]);
    }
}

// Householder QR of a panel. LANES threads share each column, so one pass finds the current column's norm
// and its product with every later one.

// A tail with a smaller sum of squares counts as zeros.
const NEGLIGIBLE = 1e-30;
// A thread loads this many rows before it stores any, so that their latencies overlap.
const ROWS_AT_ONCE = 4u;

var<workgroup> sums: array<f32, GROUP>;

// Leaves in each column's first lane of `sums` its product with column j, below row j.
fn sum_products(task: Task, thread: u32, j: u32) {
    let column = thread / LANES;
    var sum = 0.0;
    if column >= j && column < params.columns {
        for (var i = j + 1u + thread % LANES; i < params.rows; i += LANES) {
            sum = fma(entry(task, i, j), entry(task, i, column), sum);
        }
    }
    sums[thread] = sum;
    for (var gap = LANES / 2u; gap > 0u; gap /= 2u) {
        workgroupBarrier();
        if thread % LANES < gap {
            sums[thread] += sums[thread + gap];
        }
    }
    panel_barrier();
}

// Subtracts a multiple of column j, below row j.
fn subtract(task: Task, thread: u32, j: u32, multiple: f32) {
    let column = thread / LANES;
    for (var first = j + 1u + thread % LANES; first < params.rows; first += ROWS_AT_ONCE * LANES) {
        var values: array<f32, ROWS_AT_ONCE>;
        @unroll for (var r = 0u; r < ROWS_AT_ONCE; r++) {
            let i = first + r * LANES;
            if i < params.rows {
                values[r] = fma(-multiple, entry(task, i, j), entry(task, i, column));
            }
        }
        @unroll for (var r = 0u; r < ROWS_AT_ONCE; r++) {
            if first + r * LANES < params.rows {
                set_entry(task, first + r * LANES, column, values[r]);
            }
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    load_panel(task, thread);
    let column = thread / LANES;
    for (var j = 0u; j < params.columns; j++) {
        let head = entry(task, j, j);
        let top = entry(task, j, clamp(column, j, params.columns - 1u));
        sum_products(task, thread, j);
        let square = sums[j * LANES];
        let has_tail = square > NEGLIGIBLE;
        let beta = -select(head, with_sign_of(head, sqrt_f32(fma(head, head, square))), has_tail);
        let tau = select(2.0, div_f32(beta - head, beta), has_tail);
        // What turns the tail into the Householder vector's.
        let shrink = select(0.0, div_f32(1.0, head - beta), has_tail);
        if column > j && column < params.columns {
            let weight = tau * fma(sums[column * LANES], shrink, top);
            subtract(task, thread, j, weight * shrink);
            if thread % LANES == 0u {
                set_entry(task, j, column, top - weight);
            }
        }
        panel_barrier();
        for (var i = j + thread; i < params.rows; i += GROUP) {
            set_entry(task, i, j, select(entry(task, i, j) * shrink, beta, i == j));
        }
    }
    store_panel(task, thread);
}

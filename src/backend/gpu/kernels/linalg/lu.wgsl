// LU with partial pivoting, in Crout's order: each entry is found by one dot product, and stored once.

@group(0) @binding(101) var<storage, read_write> order: array<u32>;
@group(0) @binding(102) var<storage, read_write> signs: array<f32>;

// For each column, the bits of its largest magnitude, and the first row that has it.
var<workgroup> largest: array<atomic<u32>, MAX_WIDTH>;
var<workgroup> pivots: array<atomic<u32>, MAX_WIDTH>;

// An entry, less the contributions of the first `done` columns.
fn reduced(task: Task, row: u32, column: u32, done: u32) -> f32 {
    var value = entry(task, row, column);
    for (var k = 0u; k < done; k++) {
        value = fma(-entry(task, row, k), entry(task, k, column), value);
    }
    return value;
}

// Updates column j from the diagonal down, and returns the row of its pivot.
fn find_pivot(task: Task, thread: u32, j: u32) -> u32 {
    var best_bits = 0u;
    var best_row = j;
    for (var i = j + thread; i < params.rows; i += GROUP) {
        let value = reduced(task, i, j, j);
        set_entry(task, i, j, value);
        if magnitude_bits(value) > best_bits {
            best_bits = magnitude_bits(value);
            best_row = i;
        }
    }
    atomicMax(&largest[j], best_bits);
    panel_barrier();
    if best_bits == atomicLoad(&largest[j]) {
        atomicMin(&pivots[j], best_row);
    }
    workgroupBarrier();
    return atomicLoad(&pivots[j]);
}

// The row of the input that the swaps have brought to `row`.
fn origin_of(row: u32) -> u32 {
    var at = row;
    for (var left = params.columns; left > 0u; left--) {
        let pivot = atomicLoad(&pivots[left - 1u]);
        at = select(select(at, left - 1u, at == pivot), pivot, at == left - 1u);
    }
    return at;
}

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    if thread < params.columns {
        atomicStore(&largest[thread], 0u);
        atomicStore(&pivots[thread], params.rows);
    }
    load_panel(task, thread);
    var sign = 1.0;
    for (var j = 0u; j < params.columns; j++) {
        let pivot_row = find_pivot(task, thread, j);
        sign = select(-sign, sign, pivot_row == j);
        if thread < params.columns {
            let displaced = entry(task, j, thread);
            set_entry(task, j, thread, entry(task, pivot_row, thread));
            set_entry(task, pivot_row, thread, displaced);
        }
        panel_barrier();
        if thread > j && thread < params.columns {
            set_entry(task, j, thread, reduced(task, j, thread, j));
        }
        let pivot = entry(task, j, j);
        for (var i = j + 1u + thread; i < params.rows; i += GROUP) {
            let multiplier = div_f32(entry(task, i, j), pivot);
            set_entry(task, i, j, select(multiplier, 0.0, magnitude_bits(pivot) < LEAST_NORMAL_BITS));
        }
        panel_barrier();
    }
    store_panel(task, thread);
    for (var i = thread; i < params.rows; i += GROUP) {
        order[task.matrix * params.rows + i] = origin_of(i);
    }
    if thread == 0u {
        signs[task.matrix] = sign;
    }
}

// A panel that one workgroup factors in place, column-major: in workgroup memory if it fits, else in the output.

@if(IS_SHARED) {
    var<workgroup> panel: array<f32, CAPACITY>;
}

fn output_start(task: Task) -> u32 { return task.matrix * params.rows * params.columns; }

fn entry(task: Task, row: u32, column: u32) -> f32 {
    let at = column * params.rows + row;
    @if(IS_SHARED) { return panel[at]; } @else { return output[output_start(task) + at]; }
}

fn set_entry(task: Task, row: u32, column: u32, value: f32) {
    let at = column * params.rows + row;
    @if(IS_SHARED) { panel[at] = value; } @else { output[output_start(task) + at] = value; }
}

fn panel_barrier() {
    @if(IS_SHARED) {} @else { storageBarrier(); }
    workgroupBarrier();
}

fn load_panel(task: Task, thread: u32) {
    for (var at = thread; at < params.rows * params.columns; at += GROUP) {
        let row = at % params.rows;
        set_entry(task, row, at / params.rows, a_at(task, row, at / params.rows));
    }
    panel_barrier();
}

fn store_panel(task: Task, thread: u32) {
    @if(IS_SHARED) {
        workgroupBarrier();
        for (var at = thread; at < params.rows * params.columns; at += GROUP) {
            output[output_start(task) + at] = panel[at];
        }
    }
}

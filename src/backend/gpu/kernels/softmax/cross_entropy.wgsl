// loss = log Σ exp(x) − x[label], for each row.

@group(0) @binding(2) var<storage, read> labels: array<u32>;
@group(0) @binding(100) var<storage, read_write> losses: array<f32>;
@group(0) @binding(101) var<storage, read_write> saved: array<Stats>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let row = row_for(member);
    let stats = row_stats(member);
    if leads_row(member) {
        // The two large terms cancel first, so logits far from zero lose nothing.
        let gap = stats.row_max - x_at(row, labels[at(1u, row, 0u)]);
        losses[row] = maximum_f32(gap, 0.0) + log_f32(stats.total);
        saved[row] = stats;
    }
}

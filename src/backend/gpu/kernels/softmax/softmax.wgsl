// y = exp(x) / Σ exp(x), along rows.

@group(0) @binding(100) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let stats = row_stats(member);
    // Backwards, since the last batch is still in `items`, and those before it may still be cached.
    let batches = div_ceil(width_for(member), batch_width());
    for (var left = batches; left > 0u; left--) {
        let first = (left - 1u) * batch_width();
        if left < batches {
            load_items(member, first);
        }
        @unroll for (var i = 0u; i < ITEMS; i++) {
            let column = first + i * params.thread_group.size + member.rank;
            let value = probability(items[i], stats);
            if column < params.width {
                y[member.thread_group * params.width + column] = value;
            }
        }
    }
}

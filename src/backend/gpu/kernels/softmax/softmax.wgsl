// y = exp(x) / Σ exp(x), along rows.

@group(0) @binding(100) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let stats = row_stats(member);
    // Backwards, since the last batch is still held, and those before it may still be cached.
    let batches = div_ceil(width_for(member), batch_width());
    for (var left = batches; left > 0u; left--) {
        let first = (left - 1u) * batch_width();
        if left < batches {
            hold(member, first);
        }
        @unroll for (var i = 0u; i < HELD; i++) {
            let column = first + i * params.team.size + member.rank;
            let value = probability(held[i], stats);
            if column < params.width {
                y[member.team * params.width + column] = value;
            }
        }
    }
}

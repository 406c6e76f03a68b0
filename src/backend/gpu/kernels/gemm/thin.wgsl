// Matmul for shapes that would leave a tile mostly empty. Each element of C is the dot product
// of one thread group.

// Loads in flight for each thread, from each operand.
const UNROLL = 8u;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let column = member.thread_group % params.n;
    let row = member.thread_group / params.n % params.m;
    let part = part_of(member.thread_group / params.n / params.m);
    let starts = cursors_at(part.batch_offsets, vec2u(row, column), 0u);

    var sum = 0.0;
    let stride = UNROLL * params.thread_group.size;
    for (var first = part.first_k + member.rank; first < part.end_k; first += stride) {
        var batch = 0.0;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let k = first + i * params.thread_group.size;
            let along = vec2u(0u, min(k, part.end_k - 1u));
            batch += select(0.0, a_load(a_advance(starts.a, along)) * b_load(b_advance(starts.b, along)), k < part.end_k);
        }
        sum += batch;
    }
    sum = thread_group_reduce(SUM, member, sum);
    if member.rank == 0u && part.split < params.splits {
        run_epilogue(member.thread_group, column, sum, Prefetched());
    }
}

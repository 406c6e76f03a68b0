// A scan in which each chunk has one thread. Neighbouring threads take neighbouring rows.

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    let chunks = div_ceil(params.size, params.chunk);
    if position >= params.rows.count * chunks {
        return;
    }
    let coord = locate(position, chunks);
    let carry = carry_of(position, coord);
    let first = coord.index * params.chunk;
    let start = dense_address(coord, first, params.size);
    var running = identity();
    for (var i = 0u; i < min(params.chunk, params.size - first); i++) {
        running = combine(REDUCER, running, term_at(address(coord, first + i)));
        if !TOTALS {
            output[start + i * params.rows.inner] = output_of(combine(REDUCER, carry, running));
        }
    }
    if TOTALS {
        output[position] = output_of(running);
    }
}

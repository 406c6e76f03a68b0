// The inclusive scan of each row, by REDUCER. A thread scans one chunk of a row. If there are several,
// a first dispatch writes only their TOTALS; these are scanned in turn, and the last dispatch CARRIES
// them into the later chunks.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@if(CARRIES) {
    @group(0) @binding(2) var<storage, read> scanned_totals: array<Value>;
}
@group(0) @binding(100) var<storage, read_write> output: array<Output>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    let chunks = div_ceil(params.size, params.chunk);
    if position >= params.rows.count * chunks {
        return;
    }
    let coord = locate(position, chunks);
    var carry = identity();
    @if(CARRIES) {
        if coord.index > 0u {
            carry = scanned_totals[position - params.rows.inner];
        }
    }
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

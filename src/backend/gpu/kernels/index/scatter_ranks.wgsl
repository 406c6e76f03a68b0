// Where each position's terms start among the sorted destinations, and where the last one's end, for a scatter
// whose rows share them.

@group(0) @binding(1) var<storage, read> destinations: array<u32>;
@group(0) @binding(100) var<storage, read_write> ranks: array<u32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index <= params.row_len {
        ranks[index] = rank_of(0u, index);
    }
}

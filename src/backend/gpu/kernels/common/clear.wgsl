// Zeroes the words that a later dispatch raises by atomics.

@group(0) @binding(100) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index < params.count {
        words[index] = 0u;
    }
}

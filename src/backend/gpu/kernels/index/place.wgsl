// Copies a view into a window of the output, one `Unit` a thread. Where units are PARTS of words,
// of BITS each, several threads write to one word. They do so by atomics, on different bits.
// If INDEXED, each unit has an address in place of the window, and a negative one drops it.

@group(0) @binding(1) var<storage, read> input: array<Unit>;
@if(INDEXED) {
    @group(0) @binding(2) var<storage, read> addresses: array<i32>;
}
@if(PARTS) {
    @group(0) @binding(100) var<storage, read_write> output: array<atomic<u32>>;
} @else {
    @group(0) @binding(100) var<storage, read_write> output: array<Unit>;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    if position >= params.count {
        return;
    }
    var at = params.offsets + distances(position, 0u, params.rank);
    @if(INDEXED) {
        if addresses[position] < 0 {
            return;
        }
        at.y = u32(addresses[position]);
    }
    @if(PARTS) {
        const MASK = (1u << BITS) - 1u;
        let words = at / (32u / BITS);
        let shifts = at * BITS % 32u;
        atomicAnd(&output[words.y], ~(MASK << shifts.y));
        atomicOr(&output[words.y], ((input[words.x] >> shifts.x) & MASK) << shifts.y);
    } @else {
        output[at.y] = input[at.x];
    }
}

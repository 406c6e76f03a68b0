// Copies each of PARTS views into a window of the output, one `Unit` a thread. If it SHARES_WORDS, a unit has
// BITS, and several threads write to one word. They do so by atomics, on different bits.
// If INDEXED, each unit of the one view has an address in place of the window, and a negative one drops it.

INPUTS
@if(INDEXED) {
    @group(0) @binding(2) var<storage, read> addresses: array<i32>;
}
@if(SHARES_WORDS) {
    @group(0) @binding(100) var<storage, read_write> output: array<atomic<u32>>;
} @else {
    @group(0) @binding(100) var<storage, read_write> output: array<Unit>;
}

// Bindings cannot be indexed.
fn unit_of(part: u32, at: u32) -> Unit {
    switch part {
        LATER_CASES
        default { return input0[at]; }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    var index = 0u;
    @unroll for (var i = 1u; i < PARTS; i++) {
        index += u32(workgroup_index(grid) >= params.parts[i].first_workgroup);
    }
    let part = params.parts[index];
    let position = global_index(grid, thread) - part.first_workgroup * THREADS;
    if position >= part.count {
        return;
    }
    var at = part.offsets + distances(position, part.first_axis, part.rank);
    @if(INDEXED) {
        if addresses[position] < 0 {
            return;
        }
        at.y = u32(addresses[position]);
    }
    @if(SHARES_WORDS) {
        const MASK = (1u << BITS) - 1u;
        let words = at / (32u / BITS);
        let shifts = at * BITS % 32u;
        atomicAnd(&output[words.y], ~(MASK << shifts.y));
        atomicOr(&output[words.y], ((unit_of(index, words.x) >> shifts.x) & MASK) << shifts.y);
    } @else {
        output[at.y] = unit_of(index, at.x);
    }
}

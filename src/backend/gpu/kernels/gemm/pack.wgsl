// Prepares operands for the tensor cores: scales them into f16's range, rounds or splits them, and pads
// them with zeros. They are `a` and `b` of the `first` product, and if it IS_PAIR `c` and `d` of the
// `second`. `pack_operand.wgsl` is included for each.
//
// A row here is a row of A or a column of B. Each chunk of each row has its own power of two, so rows
// may differ in size by any amount. A workgroup reads one chunk of a few rows twice: for their amax,
// and to convert them. The result keeps the operand's orientation: [k / depth, outer, depth] if it is
// k-major, else [k, outer].

// Vec4s in flight for each thread.
const UNROLL = 8u;

// For each row, as `widen_extremes` keeps them.
var<workgroup> amax: array<atomic<u32>, THREADS>;
var<workgroup> amin: array<atomic<u32>, THREADS>;

@if(IS_PAIR) {} @else {
    alias c_Params = a_Params;
    alias d_Params = b_Params;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    a_prepare(grid, thread);
    b_prepare(grid, thread);
    @if(IS_PAIR) {
        c_prepare(grid, thread);
        d_prepare(grid, thread);
    }
}

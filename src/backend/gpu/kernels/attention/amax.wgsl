// The bits of the greatest finite magnitude of each f32 input, over one of PEAK_PARTS parts of a head
// of keys and of its group of queries.

// Loads in flight for each thread.
const UNROLL = 4u;

@group(0) @binding(100) var<storage, read_write> peaks: array<vec4u>;

var<workgroup> shared_peaks: array<atomic<u32>, 4>;

fn peak_of(rows: Rows, part: u32) -> u32 {
    // Whole rows of threads, so that finding a quad takes no division.
    let row_bits = firstLeadingBit(2u * rows.quads - 1u);
    let rows_at_once = THREADS >> row_bits;
    var most = vec4u();
    for (var first = part * UNROLL * rows_at_once; first < rows.count; first += PEAK_PARTS * UNROLL * rows_at_once) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let quad = load_nearest(rows, first + i * rows_at_once + (thread >> row_bits), thread & ((1u << row_bits) - 1u));
            let bits = bitcast<vec4u>(quad) & vec4u(~SIGN_BIT);
            most = max(most, select(vec4u(), bits, bits < vec4u(INFINITY_BITS)));
        }
    }
    return max(max(most.x, most.y), max(most.z, most.w));
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let key_heads = params.heads / params.group;
    let index = group_index(invocation);
    let part = index % PEAK_PARTS;
    let key_head = index / PEAK_PARTS % key_heads;
    thread = invocation.thread;
    batch = index / PEAK_PARTS / key_heads;
    if batch >= params.batches {
        return;
    }
    atomicStore(&shared_peaks[thread % 4u], 0u);
    var own = vec4u(0u, peak_of(rows_of(KEYS, key_head, 0u), part), peak_of(rows_of(VALUES, key_head, 0u), part), 0u);
    for (var head = key_head * params.group; head < (key_head + 1u) * params.group; head++) {
        own[QUERIES] = max(own[QUERIES], peak_of(rows_of(QUERIES, head, 0u), part));
        @if(IS_BACKWARD) { own[GRAD] = max(own[GRAD], peak_of(rows_of(GRAD, head, 0u), part)); }
    }
    workgroupBarrier();
    @unroll for (var input = 0u; input < 4u; input++) { atomicMax(&shared_peaks[input], own[input]); }
    workgroupBarrier();
    if thread == 0u {
        @unroll for (var input = 0u; input < 4u; input++) { own[input] = atomicLoad(&shared_peaks[input]); }
        peaks[index] = own;
    }
}

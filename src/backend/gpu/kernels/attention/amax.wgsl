// The bits of the greatest finite magnitude of each f32 input, over one of AMAX_PARTS parts of a head
// of keys and of its group of queries.

// Loads in flight for each thread.
const UNROLL = 4u;

@group(0) @binding(100) var<storage, read_write> amax: array<vec4u>;

var<workgroup> shared_amax: array<atomic<u32>, 4>;

fn amax_of(rows: Rows, part: u32) -> u32 {
    // Whole rows of threads, so that finding a vec4 takes no division.
    let row_bits = firstLeadingBit(2u * rows.vec4s - 1u);
    let rows_at_once = THREADS >> row_bits;
    var most = vec4u();
    for (var first = part * UNROLL * rows_at_once; first < rows.count; first += AMAX_PARTS * UNROLL * rows_at_once) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let vector = load_nearest(rows, first + i * rows_at_once + (thread >> row_bits), thread & ((1u << row_bits) - 1u));
            let bits = bitcast<vec4u>(vector) & vec4u(~SIGN_BIT);
            most = max(most, select(vec4u(), bits, bits < vec4u(infinity_bits())));
        }
    }
    return max(max(most.x, most.y), max(most.z, most.w));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let key_heads = params.heads / params.group_size;
    let index = workgroup_index(grid);
    let part = index % AMAX_PARTS;
    let key_head = index / AMAX_PARTS % key_heads;
    thread = local_index;
    batch = index / AMAX_PARTS / key_heads;
    if index >= params.batches * key_heads * AMAX_PARTS {
        return;
    }
    atomicStore(&shared_amax[thread % 4u], 0u);
    var own = vec4u(0u, amax_of(rows_of(KEYS, key_head, 0u), part), amax_of(rows_of(VALUES, key_head, 0u), part), 0u);
    for (var head = key_head * params.group_size; head < (key_head + 1u) * params.group_size; head++) {
        own[QUERIES] = max(own[QUERIES], amax_of(rows_of(QUERIES, head, 0u), part));
        @if(IS_BACKWARD) { own[GRAD] = max(own[GRAD], amax_of(rows_of(GRAD, head, 0u), part)); }
    }
    workgroupBarrier();
    @unroll for (var input = 0u; input < 4u; input++) { atomicMax(&shared_amax[input], own[input]); }
    workgroupBarrier();
    if thread == 0u {
        @unroll for (var input = 0u; input < 4u; input++) { own[input] = atomicLoad(&shared_amax[input]); }
        amax[index] = own;
    }
}

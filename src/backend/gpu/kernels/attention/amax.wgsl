// The `Extremes` of each input, over one of AMAX_PARTS parts of a head of keys and of its group of queries.

// Loads in flight for each thread.
const UNROLL = 4u;

@group(0) @binding(100) var<storage, read_write> extremes: array<Extremes>;

// Each input's `most`, and then its `least`, inverted so that it too starts at 0.
var<workgroup> shared_extremes: array<atomic<u32>, 8>;

fn greatest(bits: vec4u) -> u32 { return max(max(bits.x, bits.y), max(bits.z, bits.w)); }

// `most` and the inverted `least`.
fn extremes_of(rows: Rows, part: u32) -> vec2u {
    // Whole rows of threads, so that finding a vec4 takes no division, and a thread keeps to its columns.
    let row_bits = firstLeadingBit(2u * rows.vec4s - 1u);
    let rows_at_once = THREADS >> row_bits;
    var most = vec4u();
    var least = ~0u;
    for (var first = part * UNROLL * rows_at_once; first < rows.count; first += AMAX_PARTS * UNROLL * rows_at_once) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let vector = load_nearest(rows, first + i * rows_at_once + (thread >> row_bits), thread & ((1u << row_bits) - 1u));
            let bits = bitcast<vec4u>(widened(vector)) & vec4u(~SIGN_BIT);
            most = max(most, select(vec4u(), bits, bits < vec4u(infinity_bits())));
            least = min(least, select(0u, greatest(bits) - 1u, greatest(bits) < infinity_bits()));
        }
    }
    return vec2u(greatest(most), max(~least, greatest(~(most - 1u))));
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
    atomicStore(&shared_extremes[thread % 8u], 0u);
    var own = array(vec2u(), extremes_of(rows_of(KEYS, key_head, 0u), part), extremes_of(rows_of(VALUES, key_head, 0u), part), vec2u());
    for (var head = key_head * params.group_size; head < (key_head + 1u) * params.group_size; head++) {
        own[QUERIES] = max(own[QUERIES], extremes_of(rows_of(QUERIES, head, 0u), part));
        @if(IS_BACKWARD) { own[GRAD] = max(own[GRAD], extremes_of(rows_of(GRAD, head, 0u), part)); }
    }
    workgroupBarrier();
    @unroll for (var input = 0u; input < 4u; input++) {
        atomicMax(&shared_extremes[input], own[input].x);
        atomicMax(&shared_extremes[4u + input], own[input].y);
    }
    workgroupBarrier();
    if thread == 0u {
        var found: Extremes;
        @unroll for (var input = 0u; input < 4u; input++) {
            found.most[input] = atomicLoad(&shared_extremes[input]);
            found.least[input] = ~atomicLoad(&shared_extremes[4u + input]);
        }
        extremes[index] = found;
    }
}

// Prepares both operands for the tensor cores: scales them into f16's range, rounds or splits them,
// and pads them with zeros.
//
// A row here is a row of A or a column of B. Each chunk of each row has its own power of two, so rows
// may differ in size by any amount. A workgroup reads one chunk of a few rows twice: for their amax,
// and to convert them. The result keeps the operand's orientation: [k / DEPTH, outer, DEPTH] if it is
// k-major, else [k, outer].

const PARTS = select(1u, 2u, IS_SPLIT);
// Vec4s in flight for each thread.
const UNROLL = 8u;

@group(0) @binding(100) var<storage, read_write> packed_a: array<vec2u>;
@group(0) @binding(101) var<storage, read_write> packed_b: array<vec2u>;
@group(0) @binding(102) var<storage, read_write> scales: array<u32>;
@if(HAS_FALLBACK) {
    @group(0) @binding(103) var<storage, read_write> fallback_mask: array<u32>;
}

// For each row, as `widen_extremes` keeps them.
var<workgroup> amax: array<atomic<u32>, THREADS>;
var<workgroup> amin: array<atomic<u32>, THREADS>;

// The vec4 from `outer` and `k`, with zeros past the operand's edges and from `end` on.
fn load(side: u32, base: Cursors, outer: u32, k: u32, end: u32) -> vec4f {
    let own = params.sides[side];
    let lanes = vec4u(0u, 1u, 2u, 3u);
    // In two steps, since the first is the same for all of a thread's loads.
    let values = load_vec4(side, advance(side, advance(side, base, vec2u(outer, 0u)), vec2u(0u, k)));
    let outers = outer + select(lanes, vec4u(), IS_K_MAJOR[side]);
    let ks = k + select(vec4u(), lanes, IS_K_MAJOR[side]);
    return select(vec4f(), values, (outers < vec4u(own.outer)) & (ks < vec4u(min(end, params.k))));
}

fn put(side: u32, matrix: u32, outer: u32, step: u32, vector: vec2u) {
    let outers = params.sides[side].padded_outer;
    let within = select(step * outers + outer, (step / DEPTH * outers + outer) * DEPTH + step % DEPTH, IS_K_MAJOR[side]);
    let at = (matrix * PARTS * params.padded_k * outers + within) / 4u;
    if side == SIDE_A { packed_a[at] = vector; } else { packed_b[at] = vector; }
}

fn store(side: u32, matrix: u32, outer: u32, k: u32, scaled: vec4f) {
    let high = f16_bits(scaled);
    let step = k / FRAGMENT_K * PARTS * FRAGMENT_K + k % FRAGMENT_K;
    put(side, matrix, outer, step, high);
    if IS_SPLIT {
        put(side, matrix, outer, step + FRAGMENT_K, low_halves(scaled, high));
    }
}

fn pack(side: u32, workgroup_id: u32, thread: u32) {
    let own = params.sides[side];
    let blocks = div_ceil(own.padded_outer, own.outer_per_workgroup);
    let first_outer = workgroup_id % blocks * own.outer_per_workgroup;
    let split = workgroup_id / blocks % params.splits;
    let matrix = workgroup_id / blocks / params.splits;
    if matrix >= own.matrices {
        return;
    }
    let base = cursors_at(distances(matrix, 0u, params.batch_rank), vec2u(), 0u);
    let near_and_far = vec2u(4u * (thread & (own.contiguous_threads - 1u)), thread >> firstTrailingBit(own.contiguous_threads));
    let coord = select(near_and_far, near_and_far.yx, IS_K_MAJOR[side]);
    let outer = first_outer + coord.x;
    let start = split * params.chunk + coord.y;
    let end = min(params.padded_k, (split + 1u) * params.chunk);
    let stride = select(THREADS / own.contiguous_threads, 4u * own.contiguous_threads, IS_K_MAJOR[side]);
    let rounds = div_ceil(end - split * params.chunk, UNROLL * stride);

    atomicStore(&amax[thread], 0u);
    atomicStore(&amin[thread], INFINITY_BITS - 1u);
    // f16 that is not split needs only to be aligned, so it counts as scaled already.
    let is_copied = vec2(A_IS_F16, B_IS_F16)[side] && !IS_SPLIT;
    var most = vec4u(select(0u, bitcast<u32>(power_of_two(AMAX_EXPONENT)), is_copied));
    var least = vec4u(INFINITY_BITS - 1u);
    for (var round = 0u; round < select(rounds, 0u, is_copied); round++) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            widen_extremes(&most, &least, load(side, base, outer, start + (round * UNROLL + i) * stride, end));
        }
    }
    workgroupBarrier();
    if IS_K_MAJOR[side] {
        atomicMax(&amax[coord.x], max(max(most.x, most.y), max(most.z, most.w)));
        if HAS_FALLBACK { atomicMin(&amin[coord.x], min(min(least.x, least.y), min(least.z, least.w))); }
    } else {
        @unroll for (var i = 0u; i < 4u; i++) {
            atomicMax(&amax[coord.x + i], most[i]);
            if HAS_FALLBACK { atomicMin(&amin[coord.x + i], least[i]); }
        }
    }
    workgroupBarrier();
    if thread < own.outer_per_workgroup && first_outer + thread < own.outer {
        let word = scale_word(atomicLoad(&amax[thread]), atomicLoad(&amin[thread]));
        scales[own.first_scale + (matrix * params.splits + split) * own.outer + first_outer + thread] = word;
    }

    var factors: vec4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        factors[i] = scale_for(atomicLoad(&amax[coord.x + select(i, 0u, IS_K_MAJOR[side])]));
    }
    // Backwards, since what was read last is the likeliest to be in the cache.
    for (var left = rounds; left > 0u; left--) {
        let first = start + (left - 1u) * UNROLL * stride;
        var vec4s: array<vec4f, UNROLL>;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            vec4s[i] = load(side, base, outer, first + i * stride, end) * factors;
        }
        @unroll for (var i = 0u; i < UNROLL; i++) {
            if outer < own.padded_outer && first + i * stride < end {
                store(side, matrix, outer, first + i * stride, vec4s[i]);
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    @if(HAS_FALLBACK) {
        let threads = params.workgroups * THREADS;
        for (var at = global_index(grid, thread); at < params.mask_words; at += threads) { fallback_mask[at] = 0u; }
    }
    // B is most often the weights, which have few workgroups that run long. So they start first.
    let workgroup_id = workgroup_index(grid);
    if workgroup_id < params.first_workgroup_of_a {
        @if(B_IS_SCALED) { pack(SIDE_B, workgroup_id, thread); }
    } else {
        @if(A_IS_SCALED) { pack(SIDE_A, workgroup_id - params.first_workgroup_of_a, thread); }
    }
}

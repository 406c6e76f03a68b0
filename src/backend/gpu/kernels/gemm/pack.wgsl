// Prepares both operands for the tensor cores: scales them into f16's range, rounds or splits them,
// and pads them with zeros.
//
// Each chunk of each line has its own power of two, so rows of A and columns of B may differ in size by
// any amount. A workgroup reads one chunk of a few lines twice: for their peaks, and to convert them.
// A thread takes quads along the axis that memory runs along, and the result keeps that orientation:
// [k / DEPTH, lines, DEPTH] if IS_K_MAJOR, else [k, lines].

const PARTS = select(1u, 2u, IS_SPLIT);
// Quads in flight for each thread.
const UNROLL = 8u;
// Below this, a scaled value has bits that its low half cannot hold.
const LEAST_HELD = 0x1p-13f;

@group(0) @binding(100) var<storage, read_write> packed_a: array<vec2u>;
@group(0) @binding(101) var<storage, read_write> packed_b: array<vec2u>;
@group(0) @binding(102) var<storage, read_write> scales: array<u32>;
@if(IS_SPLIT) {
    @group(0) @binding(103) var<storage, read_write> doubts: array<u32>;
}

// For each line, the bits of its greatest finite magnitude, and those of its least other than 0, less one.
var<workgroup> peaks: array<atomic<u32>, THREADS>;
var<workgroup> troughs: array<atomic<u32>, THREADS>;

// The quad from `line` and `k`, with zeros past the operand's edges and from `end` on.
fn load(side: u32, base: Cursors, line: u32, k: u32, end: u32) -> vec4f {
    let own = params.sides[side];
    let lanes = vec4u(0u, 1u, 2u, 3u);
    let values = load_vec4(side, advance(side, base, vec2u(line, k)));
    let lines = line + select(lanes, vec4u(), IS_K_MAJOR[side]);
    let ks = k + select(vec4u(), lanes, IS_K_MAJOR[side]);
    return select(vec4f(), values, (lines < vec4u(own.outer)) & (ks < vec4u(min(end, params.k))));
}

// Half the exponent that undoes a line's scaling.
fn half_exponent(peak: u32) -> i32 {
    return max((i32(peak >> 23u) - 127 - PEAK_EXPONENT + 1) >> 1u, -63);
}

fn scale_for(peak: u32) -> f32 {
    return power_of_two(-2 * half_exponent(peak));
}

fn scale_word(line: u32) -> u32 {
    let peak = atomicLoad(&peaks[line]);
    let is_cut = from_bits(atomicLoad(&troughs[line]) + 1u) * scale_for(peak) < LEAST_HELD;
    let grade = select(select(ALL_HELD, SOME_CUT, is_cut), ALL_ZEROS, peak == 0u);
    return bitcast<u32>(power_of_two(half_exponent(peak))) | grade;
}

fn halves(values: vec4f) -> vec2u {
    return vec2u(pack2x16float(values.xy), pack2x16float(values.zw));
}

fn put(side: u32, matrix: u32, line: u32, step: u32, quad: vec2u) {
    let lines = params.sides[side].padded_outer;
    let within = select(step * lines + line, (step / DEPTH * lines + line) * DEPTH + step % DEPTH, IS_K_MAJOR[side]);
    let at = (matrix * PARTS * params.padded_k * lines + within) / 4u;
    if side == SIDE_A { packed_a[at] = quad; } else { packed_b[at] = quad; }
}

fn store(side: u32, matrix: u32, line: u32, k: u32, scaled: vec4f) {
    let high = halves(scaled);
    let step = k / FRAGMENT * PARTS * FRAGMENT + k % FRAGMENT;
    put(side, matrix, line, step, high);
    if IS_SPLIT {
        // Else a driver may cancel the rounding against its inverse.
        let words = high + params.zero;
        let rest = scaled - vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
        put(side, matrix, line, step + FRAGMENT, halves(rest * LOW_SCALE));
    }
}

fn pack(side: u32, group: u32, thread: u32) {
    let own = params.sides[side];
    let blocks = div_ceil(own.padded_outer, own.outer_per_workgroup);
    let first_line = group % blocks * own.outer_per_workgroup;
    let split = group / blocks % params.splits;
    let matrix = group / blocks / params.splits;
    if matrix >= own.matrices {
        return;
    }
    let base = cursors_at(distances(matrix, 0u, params.batch_rank), vec2u(), 0u);
    let near_and_far = vec2u(4u * (thread & (own.abreast - 1u)), thread >> firstTrailingBit(own.abreast));
    let place = select(near_and_far, near_and_far.yx, IS_K_MAJOR[side]);
    let line = first_line + place.x;
    let start = split * params.chunk + place.y;
    let end = min(params.padded_k, (split + 1u) * params.chunk);
    let stride = select(THREADS / own.abreast, 4u * own.abreast, IS_K_MAJOR[side]);
    let rounds = div_ceil(end - split * params.chunk, UNROLL * stride);

    atomicStore(&peaks[thread], 0u);
    atomicStore(&troughs[thread], INFINITY_BITS - 1u);
    // Halves that stay whole need only be aligned, so they count as scaled already.
    let is_copied = vec2(A_IS_F16, B_IS_F16)[side] && !IS_SPLIT;
    var most = vec4u(select(0u, bitcast<u32>(power_of_two(PEAK_EXPONENT)), is_copied));
    var least = vec4u(INFINITY_BITS - 1u);
    for (var round = 0u; round < select(rounds, 0u, is_copied); round++) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let values = load(side, base, line, start + (round * UNROLL + i) * stride, end);
            // NaN and infinity count as zero here. They pass through the scaling as they are.
            let bits = bitcast<vec4u>(values) & vec4u(~SIGN_BIT);
            most = max(most, select(vec4u(), bits, bits < vec4u(INFINITY_BITS)));
            least = min(least, bits - 1u);
        }
    }
    workgroupBarrier();
    if IS_K_MAJOR[side] {
        atomicMax(&peaks[place.x], max(max(most.x, most.y), max(most.z, most.w)));
        if IS_SPLIT { atomicMin(&troughs[place.x], min(min(least.x, least.y), min(least.z, least.w))); }
    } else {
        @unroll for (var i = 0u; i < 4u; i++) {
            atomicMax(&peaks[place.x + i], most[i]);
            if IS_SPLIT { atomicMin(&troughs[place.x + i], least[i]); }
        }
    }
    workgroupBarrier();
    if thread < own.outer_per_workgroup && first_line + thread < own.outer {
        scales[own.first_scale + (matrix * params.splits + split) * own.outer + first_line + thread] = scale_word(thread);
    }

    var factors: vec4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        factors[i] = scale_for(atomicLoad(&peaks[place.x + select(i, 0u, IS_K_MAJOR[side])]));
    }
    // Backwards, since what was read last is the likeliest to be in the cache.
    for (var left = rounds; left > 0u; left--) {
        let first = start + (left - 1u) * UNROLL * stride;
        var quads: array<vec4f, UNROLL>;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            quads[i] = load(side, base, line, first + i * stride, end) * factors;
        }
        @unroll for (var i = 0u; i < UNROLL; i++) {
            if line < own.padded_outer && first + i * stride < end {
                store(side, matrix, line, first + i * stride, quads[i]);
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    @if(IS_SPLIT) {
        let threads = invocation.groups.x * invocation.groups.y * THREADS;
        for (var at = global_index(invocation); at < params.mask_words; at += threads) { doubts[at] = 0u; }
    }
    // B is most often the weights, whose few workgroups have far to go. So they start first.
    let group = group_index(invocation);
    if group < params.first_group_of_a {
        @if(B_IS_SCALED) { pack(SIDE_B, group, invocation.thread); }
    } else {
        @if(A_IS_SCALED) { pack(SIDE_A, group - params.first_group_of_a, invocation.thread); }
    }
}

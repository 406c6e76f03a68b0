// Scales two matrices of DTYPE into f16, by a power of two for each row or for each column. A first dispatch
// MEASURES their extremes. Atomic maxima do not depend on their order, so the bits are the same in every run.

// Vec4s in flight for each thread.
const UNROLL = 8u;

@group(0) @binding(1) var<storage, read> a: array<vec4_DTYPE>;
@group(0) @binding(2) var<storage, read> b: array<vec4_DTYPE>;

// `extremes` has a pair for each scale: `most`, and `least` inverted, so that it too starts at 0.
@if(MEASURES) {
    @group(0) @binding(100) var<storage, read_write> extremes: array<atomic<u32>>;
    var<workgroup> own_extremes: array<atomic<u32>, 8u * MAX_ACROSS>;
} @else {
    @group(0) @binding(3) var<storage, read> extremes: array<u32>;
    @group(0) @binding(100) var<storage, read_write> halves_of_a: array<vec2u>;
    @group(0) @binding(101) var<storage, read_write> halves_of_b: array<vec2u>;
    @group(0) @binding(102) var<storage, read_write> scales: array<u32>;
}

// The vec4s of one thread, which all have the same scales.
struct Share {
    first: u32,
    step: u32,
    end: u32,
    // The workgroup's first scale, how many it has, and the first of those that is this thread's.
    first_scale: u32,
    scale_count: u32,
    own_scale: u32,
    // Whether no earlier workgroup has those scales.
    is_first: bool,
}

fn share_of(side: u32, workgroup_id: u32, thread: u32) -> Share {
    let own = params.sides[side];
    let block = workgroup_id % own.blocks;
    let band = workgroup_id / own.blocks;
    if BY_COLUMNS {
        let down = THREADS / own.across;
        let left = block * own.across;
        let column = left + thread % own.across;
        let first = (band * ROUNDS * down + thread / own.across) * own.width + column;
        let end = select(0u, own.count, column < own.width);
        let scale_count = 4u * min(own.across, own.width - left);
        return Share(first, down * own.width, end, own.first_scale + 4u * left, scale_count, 4u * (column - left), band == 0u);
    }
    let first = band * own.width + block * ROUNDS * THREADS + thread;
    return Share(first, THREADS, (band + 1u) * own.width, own.first_scale + band, 1u, 0u, block == 0u);
}

fn load(side: u32, share: Share, round: u32) -> vec4f {
    let at = share.first + round * share.step;
    var values = vec4_DTYPE();
    if at < share.end {
        if side == 0u { values = a[params.sides[side].offset + at]; } else { values = b[params.sides[side].offset + at]; }
    }
    return unpack_vec4_DTYPE(values);
}

@if(MEASURES) {
    fn run(side: u32, share: Share, thread: u32) {
        atomicStore(&own_extremes[thread], 0u);
        var most = vec4u();
        var least = vec4u(INFINITY_BITS - 1u);
        for (var round = 0u; round < ROUNDS; round += UNROLL) {
            var vec4s: array<vec4f, UNROLL>;
            @unroll for (var i = 0u; i < UNROLL; i++) { vec4s[i] = load(side, share, round + i); }
            @unroll for (var i = 0u; i < UNROLL; i++) { widen_extremes(&most, &least, vec4s[i]); }
        }
        workgroupBarrier();
        if BY_COLUMNS {
            @unroll for (var i = 0u; i < 4u; i++) {
                atomicMax(&own_extremes[2u * (share.own_scale + i)], most[i]);
                if HAS_FALLBACK { atomicMax(&own_extremes[2u * (share.own_scale + i) + 1u], ~least[i]); }
            }
        } else {
            atomicMax(&own_extremes[0], max(max(most.x, most.y), max(most.z, most.w)));
            if HAS_FALLBACK { atomicMax(&own_extremes[1], ~min(min(least.x, least.y), min(least.z, least.w))); }
        }
        workgroupBarrier();
        if thread < 2u * share.scale_count {
            atomicMax(&extremes[params.first_extreme + 2u * share.first_scale + thread], atomicLoad(&own_extremes[thread]));
        }
    }
} @else {
    fn put(side: u32, index: u32, part: u32, halves: vec2u) {
        let own = params.sides[side];
        let after_each_run = index + (((index >> own.run_bits) + part) << own.run_bits);
        let at = select(index + part * own.count, after_each_run, IS_SPLIT && !BY_COLUMNS);
        if side == 0u { halves_of_a[at] = halves; } else { halves_of_b[at] = halves; }
    }

    fn run(side: u32, share: Share, thread: u32) {
        let pairs = params.first_extreme + 2u * share.first_scale;
        if share.is_first && thread < share.scale_count {
            scales[share.first_scale + thread] = scale_word(extremes[pairs + 2u * thread], ~extremes[pairs + 2u * thread + 1u]);
        }
        var factors: vec4f;
        @unroll for (var i = 0u; i < 4u; i++) {
            factors[i] = scale_for(extremes[pairs + 2u * min(share.own_scale + i, share.scale_count - 1u)]);
        }
        for (var round = 0u; round < ROUNDS; round += UNROLL) {
            var vec4s: array<vec4f, UNROLL>;
            @unroll for (var i = 0u; i < UNROLL; i++) { vec4s[i] = load(side, share, round + i); }
            @unroll for (var i = 0u; i < UNROLL; i++) {
                let at = share.first + (round + i) * share.step;
                if at < share.end {
                    let scaled = vec4s[i] * factors;
                    let high = f16_bits(scaled);
                    put(side, at, 0u, high);
                    if IS_SPLIT { put(side, at, 1u, low_halves(scaled, high)); }
                }
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    if workgroup_index(grid) >= params.workgroups {
        return;
    }
    // The second dispatch goes backwards, since what was read last is the likeliest to be in the cache.
    let workgroup_id = select(params.workgroups - 1u - workgroup_index(grid), workgroup_index(grid), MEASURES);
    if workgroup_id < params.first_workgroup_of_b {
        run(0u, share_of(0u, workgroup_id, thread), thread);
    } else {
        run(1u, share_of(1u, workgroup_id - params.first_workgroup_of_b, thread), thread);
    }
}

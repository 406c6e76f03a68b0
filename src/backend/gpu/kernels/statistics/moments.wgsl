// A mean and a variance, from the sums of the distances from a pivot and of their squares. The pivot is the
// median of three terms. One pass is enough unless that lay far from the mean, or the squares left f32's range.
// The chunk is then summed again, about the mean or at another scale.
//
// A partial result is a mean, its remainder, a standard deviation and a count.

const MAX_PASSES = 3u;
// Bounds the squares about the pivot, over those about the mean, and with that their relative error.
const MAX_CANCELLATION = 8.0;
const SHRUNK = 0x1p-82f;
const GROWN = 0x1p82f;
// A smaller sum of squares may have lost terms that vanished, unless the values are too large to differ by so
// little.
const LEAST_SQUARES = 0x1p-70f;
const SMALL_VALUE = 0x1p-10f;

@if(IS_LAST) {
    @group(0) @binding(100) var<storage, read_write> means: array<f32>;
    @group(0) @binding(101) var<storage, read_write> remainders: array<f32>;
    @group(0) @binding(102) var<storage, read_write> spreads: array<f32>;
}

// The last pass that some thread group wants repeated.
var<workgroup> repeats: u32;

// The compiler cannot move arithmetic across this.
fn sealed(x: vec4f) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(x) + params.header.zero);
}

fn values_at(at: u32) -> vec4f {
    @if(MERGES) { return vec4f(merged[at].x); } @else { return x_lanes(params.offsets.x + at); }
}

fn pivot_of(chunk: Chunk) -> vec4f {
    let third = (chunk.end - chunk.first) / 3u;
    let a = values_at(address(chunk, chunk.first + third / 2u));
    let b = values_at(address(chunk, chunk.first + third / 2u + third));
    let c = values_at(address(chunk, chunk.first + third / 2u + 2u * third));
    return max(min(a, b), min(max(a, b), c));
}

// The thread's sums, of values times `scale`. If it MERGES, the second lane counts them.
fn own_sums(chunk: Chunk, pivot: vec4f, scale: vec4f) -> Value {
    var own = Value();
    let threads = params.thread_group.size;
    for (var first = chunk.first + chunk.member.rank; first < chunk.end; first += UNROLL * threads) {
        var batch = Value();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let at = address(chunk, first + i * threads);
            let counts = first + i * threads < chunk.end;
            @if(MERGES) {
                let partial = sealed(merged[at] * vec4f(scale.xxx, 1.0));
                let distance = sealed(partial - pivot.x).x + partial.y;
                let terms = select(vec4f(), partial.w * vec4f(distance, 1.0, distance * distance + partial.z * partial.z, 0.0), counts);
                batch += Value(vec4f(terms.xy, 0.0, 0.0), vec4f(terms.z, 0.0, 0.0, 0.0));
            } @else {
                let distance = select(vec4f(), fma(values_at(at), scale, -pivot), counts);
                batch += Value(distance, distance * distance);
            }
        }
        own += batch;
    }
    return own;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let chunk = chunk_of(grid, thread);
    var scale = sealed(vec4f(1.0));
    // These three are scaled.
    var pivot = pivot_of(chunk);
    var offset: vec4f;
    var squares: vec4f;
    var count = f32(chunk.end - chunk.first);
    if thread == 0u { repeats = 0u; }
    for (var passes = 1u;; passes++) {
        let sums = thread_group_reduce(SUM, chunk.member, own_sums(chunk, pivot, scale));
        @if(MERGES) { count = sums[0].y; }
        var next_pivot = pivot;
        var next_scale = scale;
        @unroll for (var i = 0u; i < LANES; i++) {
            offset[i] = div_f32(sums[0][i], count);
            squares[i] = maximum_f32(sums[1][i] - sums[0][i] * offset[i], 0.0);
            let overflows = !is_finite(sums[1][i]);
            let vanishes = sums[1][i] < LEAST_SQUARES && abs(pivot[i]) < SMALL_VALUE;
            if scale[i] == 1.0 && (overflows || vanishes) {
                next_scale[i] = select(GROWN, SHRUNK, overflows);
                next_pivot[i] *= next_scale[i];
                if chunk.member.rank == 0u { repeats = passes; }
            } else if !overflows && sums[1][i] > MAX_CANCELLATION * squares[i] {
                next_pivot[i] += offset[i];
                if chunk.member.rank == 0u { repeats = passes; }
            }
        }
        if workgroupUniformLoad(&repeats) < passes || passes == MAX_PASSES {
            break;
        }
        pivot = next_pivot;
        scale = next_scale;
    }
    if !stores(chunk) {
        return;
    }
    let mean = sealed(pivot + offset);
    let remainder = sealed(offset - sealed(mean - pivot));
    @unroll for (var i = 0u; i < LANES; i++) {
        let unscale = from_bits(2u * ONE_BITS - bitcast<u32>(scale[i]));
        @if(IS_LAST) {
            let variance = div_f32(squares[i], params.divisor);
            means[chunk.run + i] = mean[i] * unscale;
            remainders[chunk.run + i] = remainder[i] * unscale;
            spreads[chunk.run + i] = sealed(vec4f(select(variance * unscale, sqrt_f32(variance), TAKES_ROOT))).x * unscale;
        } @else {
            let deviation = sqrt_f32(div_f32(squares[i], count));
            unmerged[chunk.split * params.runs + chunk.run + i] = vec4f(vec3f(mean[i], remainder[i], deviation) * unscale, count);
        }
    }
}

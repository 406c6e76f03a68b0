// Prepares one operand for the tensor cores: scales it into f16's range, rounds it and pads it.
//
// Each chunk of each line has a team, and its own power of two. So rows of A and columns of B may
// differ in size by any amount. A packed matrix is [octets + splits, padded lines] of vec4u: an
// octet is 8 values along k, and the extra rows hold the exponents that undo the scaling.
// QUADS says that the operand is made of aligned vectors along k.

// A line's largest value lands in [2¹⁴, 2¹⁵), so that rounding cannot take it past 65,504.
const TARGET_EXPONENT = 14;
// Octets in flight for each thread.
const UNROLL = 2u;

struct Params {
    team_size: u32,
    team_step: u32,
    splits: u32,
    chunk_octets: u32,
    lines: u32,
    padded_lines: u32,
    k: u32,
    octets: u32,
    matrices: u32,
    batch_rank: u32,
    offset: u32,
    line_stride: u32,
    k_stride: u32,
    axes: array<vec4u, MAX_AXES>,
}

@group(0) @binding(0) var<uniform> params: Params;
@if(QUADS) {
    @group(0) @binding(1) var<storage, read> operand: array<vec4f>;
} @else {
    @group(0) @binding(1) var<storage, read> operand: array<f32>;
}
@group(0) @binding(100) var<storage, read_write> packed: array<vec4u>;

// Four values of the line at `base`, from `k` on, with zeros past its end.
fn load(base: u32, k: u32) -> vec4f {
    let ks = k + vec4u(0u, 1u, 2u, 3u);
    @if(QUADS) {
        let values = operand[(base + min(k, params.k - 1u)) / 4u];
    } @else {
        let at = base + min(ks, vec4u(params.k - 1u)) * params.k_stride;
        let values = vec4f(operand[at.x], operand[at.y], operand[at.z], operand[at.w]);
    }
    return select(vec4f(), values, ks < vec4u(params.k));
}

// NaN and infinity count as zero here. They pass through the scaling as they are.
fn finite_magnitudes(values: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(values) & vec4u(~SIGN_BIT);
    return select(vec4u(), bits, bits < vec4u(INFINITY_BITS));
}

fn halves(values: vec4f) -> vec2u {
    return vec2u(pack2x16float(values.xy), pack2x16float(values.zw));
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let line = member.team % params.padded_lines;
    let split = member.team / params.padded_lines % params.splits;
    let matrix = group_index(invocation) * params.team_step / params.padded_lines / params.splits;
    if matrix >= params.matrices {
        return;
    }
    // Padding repeats the last line, whose extra sums are never stored.
    let base = params.offset + distances(matrix, 0u, params.batch_rank).x
        + min(line, params.lines - 1u) * params.line_stride;
    let start = split * params.chunk_octets + member.rank;
    let end = min(params.octets, (split + 1u) * params.chunk_octets);

    var peaks = vec4u();
    for (var first = start; first < end; first += UNROLL * params.team_size) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let k = 8u * min(first + i * params.team_size, end - 1u);
            peaks = max(peaks, finite_magnitudes(load(base, k)));
            peaks = max(peaks, finite_magnitudes(load(base, k + 4u)));
        }
    }
    let peak = team_fold(MAX, member, i32(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w))));
    let exponent = max((peak >> 23u) - 127 - TARGET_EXPONENT, -126);
    let scale = power_of_two(-exponent);

    let column = matrix * (params.octets + params.splits) * params.padded_lines + line;
    for (var first = start; first < end; first += UNROLL * params.team_size) {
        var octets: array<vec4u, UNROLL>;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let k = 8u * (first + i * params.team_size);
            octets[i] = vec4u(halves(load(base, k) * scale), halves(load(base, k + 4u) * scale));
        }
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let octet = first + i * params.team_size;
            if octet < end {
                packed[column + octet * params.padded_lines] = octets[i];
            }
        }
    }
    if member.rank == 0u {
        let row = params.octets + split;
        packed[column + row * params.padded_lines] = vec4u(bitcast<u32>(exponent));
    }
}

// The greatest magnitude in each SPAN of PARTS vectors. A workgroup takes one span. Without their
// signs, floats are in the order of their bits, with NaN last.

const QUADS_EACH = SPAN / (4u * THREADS);

// What one thread reads of a vector: QUADS_EACH quads from `first`, THREADS apart.
struct Span {
    part: Part,
    first: u32,
}

@group(0) @binding(100) var<storage, read_write> peaks: array<u32>;

var<workgroup> shared_peak: atomic<u32>;

fn address_of(span: Span, index: u32) -> u32 {
    return span.part.first_quad + min(span.first + index * THREADS, (span.part.count - 1u) / 4u);
}

// Those of a quad, with zeros past the vector's end.
fn magnitudes(span: Span, index: u32, bits: vec4u) -> vec4u {
    let positions = 4u * (span.first + index * THREADS) + vec4u(0u, 1u, 2u, 3u);
    return select(vec4u(), bits & vec4u(~SIGN_BIT), positions < vec4u(span.part.count));
}

// Bindings cannot be indexed, so each has its own copy of `peaks_part.wgsl`.
fn peak_in(part: u32, span: Span) -> vec4u {
    switch part {
        CASES
        default { return vec4u(); }
    }
}

fn part_of(group: u32) -> u32 {
    var low = 0u;
    for (var high = PARTS; high - low > 1u;) {
        let middle = (low + high) / 2u;
        if params.parts[middle].first_group <= group { low = middle; } else { high = middle; }
    }
    return low;
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let group = group_index(invocation);
    let index = part_of(group);
    let part = params.parts[index];
    if invocation.thread == 0u {
        atomicStore(&shared_peak, 0u);
    }
    workgroupBarrier();
    let own = peak_in(index, Span(part, (group - part.first_group) * (SPAN / 4u) + invocation.thread));
    atomicMax(&shared_peak, max(max(own.x, own.y), max(own.z, own.w)));
    workgroupBarrier();
    if invocation.thread == 0u && group < params.groups {
        peaks[params.first_output + group] = atomicLoad(&shared_peak);
    }
}

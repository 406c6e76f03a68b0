// The greatest magnitude in each SPAN of PARTS vectors. A workgroup takes one span. Without their
// signs, floats are in the order of their bits, with NaN last.

const VEC4S_EACH = SPAN / (4u * THREADS);

// What one thread reads of a vector: VEC4S_EACH vec4s from `first`, THREADS apart.
struct Span {
    part: Part,
    first: u32,
}

@group(0) @binding(100) var<storage, read_write> output: array<u32>;

var<workgroup> shared_amax: atomic<u32>;

fn address_of(span: Span, index: u32) -> u32 {
    return span.part.first_vec4 + min(span.first + index * THREADS, (span.part.count - 1u) / 4u);
}

// The magnitudes of a vec4, with zeros past the vector's end.
fn magnitudes(span: Span, index: u32, bits: vec4u) -> vec4u {
    let positions = 4u * (span.first + index * THREADS) + vec4u(0u, 1u, 2u, 3u);
    return select(vec4u(), bits & vec4u(~SIGN_BIT), positions < vec4u(span.part.count));
}

// Bindings cannot be indexed, so each has its own copy of `part.wgsl`.
fn amax_in(part: u32, span: Span) -> vec4u {
    switch part {
        CASES
        default { return vec4u(); }
    }
}

fn part_of(workgroup_id: u32) -> u32 {
    var low = 0u;
    for (var high = PARTS; high - low > 1u;) {
        let middle = (low + high) / 2u;
        if params.parts[middle].first_workgroup <= workgroup_id { low = middle; } else { high = middle; }
    }
    return low;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let workgroup_id = workgroup_index(grid);
    let index = part_of(workgroup_id);
    let part = params.parts[index];
    if thread == 0u {
        atomicStore(&shared_amax, 0u);
    }
    workgroupBarrier();
    let own = amax_in(index, Span(part, (workgroup_id - part.first_workgroup) * (SPAN / 4u) + thread));
    atomicMax(&shared_amax, max(max(own.x, own.y), max(own.z, own.w)));
    workgroupBarrier();
    if thread == 0u && workgroup_id < params.workgroups {
        output[params.first_output + workgroup_id] = atomicLoad(&shared_amax);
    }
}

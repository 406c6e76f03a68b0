// Surrounds a view with zeros, in two dispatches: one that CLEARS the output, and one that copies
// the input into its window.

struct Params {
    count: u32,
    rank: u32,
    // Of the input, and of the window.
    offsets: vec2u,
    axes: array<vec4u, MAX_AXES>,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> input: array<u32>;
@group(0) @binding(100) var<storage, read_write> output: array<u32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = global_index(invocation);
    if position >= params.count {
        return;
    }
    @if(CLEARS) {
        output[position] = 0u;
    } @else {
        let at = params.offsets + distances(position, 0u, params.rank);
        output[at.y] = input[at.x];
    }
}

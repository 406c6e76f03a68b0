// An elementwise program. A thread computes a quad: four consecutive positions of each output.
// Buffers hold whole quads, so the last one needs no special case.
//
// `kernels/map.rs` writes the bindings and `fn compute(quad)`, and sets INPUTS and RANK.

// The words are: the number of positions; the size of each axis; then for each input its offset
// (or, for a constant, its bits) and its stride along each axis.
const WORDS = 1u + RANK + INPUTS * (1u + RANK);

struct Params {
    words: array<vec4u, (WORDS + 3u) / 4u>,
}

@group(0) @binding(0) var<uniform> params: Params;

fn word(index: u32) -> u32 {
    return params.words[index / 4u][index % 4u];
}

fn offset(input: u32) -> u32 {
    return word((input + 1u) * (1u + RANK));
}

fn address(input: u32, position: u32) -> u32 {
    let strides = (input + 1u) * (1u + RANK) + 1u;
    var rest = min(position, word(0u) - 1u);
    var at = offset(input);
    @unroll for (var back = 1u; back < RANK; back++) {
        let size = word(1u + RANK - back);
        at += rest % size * word(strides + RANK - back);
        rest /= size;
    }
    return at + rest * word(strides);
}

fn byte_of(bytes: u32, at: u32) -> i32 {
    return i32((bytes >> (at % 4u * 8u)) & 0xffu);
}

fn unpack_bytes(bytes: u32) -> vec4i {
    return vec4i((vec4u(bytes) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu));
}

fn pack_bytes(quad: vec4i) -> u32 {
    return dot(vec4u(quad), vec4u(1u, 1u << 8u, 1u << 16u, 1u << 24u));
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let quad = global_index(invocation);
    if quad < div_ceil(word(0u), 4u) {
        compute(quad);
    }
}

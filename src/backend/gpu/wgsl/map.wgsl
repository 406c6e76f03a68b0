// An elementwise program. A thread computes a quad: four consecutive positions of each output.
// Buffers hold whole quads, so the last one needs no special case.
//
// `kernels/map.rs` writes the bindings and `fn compute(quad)`, and sets the constants.

// The words are: the number of positions; the pitch; the size of each axis; then for each input its
// header and its stride along each axis. A header is a constant's bits, or else an offset and, for
// a table, the stride that its positions count in.
const SECTION = 2u + RANK;

struct Params {
    words: array<vec4u, ((1u + INPUTS) * SECTION + 3u) / 4u>,
}

@group(0) @binding(0) var<uniform> params: Params;

fn word(index: u32) -> u32 {
    return params.words[index / 4u][index % 4u];
}

fn count() -> u32 { return word(0u); }
fn size(axis: u32) -> u32 { return word(2u + axis); }
fn stride(input: u32, axis: u32) -> u32 { return word((input + 1u) * SECTION + 2u + axis); }

fn header(input: u32) -> vec2u {
    return vec2u(word((input + 1u) * SECTION), word((input + 1u) * SECTION + 1u));
}

fn address(input: u32, position: u32) -> u32 {
    var rest = min(position, count() - 1u);
    var at = header(input).x;
    @unroll for (var back = 1u; back < RANK; back++) {
        at += rest % size(RANK - back) * stride(input, RANK - back);
        rest /= size(RANK - back);
    }
    return at + rest * stride(input, 0u);
}

// Division is slow, so a quad that lies within one row divides only once.
fn addresses(input: u32, quad: u32) -> vec4u {
    let last = max(RANK, 1u) - 1u;
    var at = address(input, 4u * quad) + vec4u(0u, 1u, 2u, 3u) * stride(input, last);
    if select(4u * quad % size(last), 4u * quad, RANK == 1u) + 3u >= size(last) {
        @unroll for (var lane = 1u; lane < 4u; lane++) {
            at[lane] = address(input, 4u * quad + lane);
        }
    }
    return at;
}

// An input may run across the output's rows, which lie `pitch` apart. A workgroup then takes a tile
// of several rows, so that it uses every byte that it fetches. Returns the quad and its row's end.
fn quad_in_tile(invocation: Invocation, pitch: u32) -> vec2u {
    let tiles_across = div_ceil(pitch, 4u * TILE_QUADS);
    let tile = group_index(invocation);
    let row = tile / tiles_across * (THREADS / TILE_QUADS) + invocation.thread / TILE_QUADS;
    let column = tile % tiles_across * TILE_QUADS + invocation.thread % TILE_QUADS;
    // A quad belongs to the row that it starts in.
    let start = min(row, count() / pitch) * pitch;
    return vec2u(div_ceil(start, 4u) + column, min(start + pitch, count()));
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    var quad_and_end = vec2u(global_index(invocation), count());
    if RANK > 1u && word(1u) > 0u {
        quad_and_end = quad_in_tile(invocation, word(1u));
    }
    if quad_and_end.x < div_ceil(quad_and_end.y, 4u) {
        compute(quad_and_end.x);
    }
}

// Part of every matmul kernel: C = A·B for each matrix of a batch.
//
// Both operands are seen as lines that run along k: the rows of A, and the columns of B.
// A long k is split into chunks, and C is then [splits, matrices, m, n].

// Tiles are walked in bands of this many rows, so that those in flight share operands in the cache.
const BAND = 8u;

// What a thread stores at once. C_QUADS says that rows of C are whole quads.
@if(C_QUADS) { alias Sums = vec4f; } @else { alias Sums = f32; }

fn line_strides() -> vec2u {
    return vec2u(params.operands[SIDE_A].line_stride, params.operands[SIDE_B].line_stride);
}

// One chunk of one matrix.
struct Part {
    split: u32,
    // Where A and B start.
    bases: vec2u,
    first_k: u32,
    end_k: u32,
}

fn part_of(index: u32) -> Part {
    var split = index;
    var bases = vec2u(params.operands[SIDE_A].offset, params.operands[SIDE_B].offset);
    if params.matrices > 1u {
        split /= params.matrices;
        bases += distances(index % params.matrices, 0u, params.batch_rank);
    }
    return Part(split, bases, split * params.chunk, min(params.k, (split + 1u) * params.chunk));
}

struct Tile {
    // Which part it belongs to.
    part: u32,
    // Its first row and column.
    corner: vec2u,
}

fn tile_of(group: u32, size: vec2u) -> Tile {
    let rows = div_ceil(params.m, size.x);
    let columns = div_ceil(params.n, size.y);
    let index = group % (rows * columns);
    let top = index / (BAND * columns) * BAND;
    let height = min(BAND, rows - top);
    let within = index - top * columns;
    return Tile(group / (rows * columns), vec2u(top + within % height, within / height) * size);
}

// The split route has a word for each square of C with sides DOUBT_TILE, which it sets if plain f32 must
// compute that square again.
fn doubt_index(part: u32, place: vec2u) -> u32 {
    let square = place / DOUBT_TILE;
    return (part * div_ceil(params.m, DOUBT_TILE) + square.x) * div_ceil(params.n, DOUBT_TILE) + square.y;
}

// Part of every matmul kernel: C = A·B for each matrix of a batch.
//
// Both operands are seen as lines that run along k: the rows of A, and the columns of B.
// A long k is split into chunks, and C is then [splits, matrices, m, n].

const SIDE_A = 0u;
const SIDE_B = 1u;
// Tiles are walked in bands of this many rows, so that those in flight share operands in the cache.
const BAND = 8u;

struct Operand {
    offset: u32,
    line_stride: u32,
    k_stride: u32,
    // The last position of the buffer.
    last: u32,
}

struct Params {
    team_size: u32,
    team_step: u32,
    splits: u32,
    chunk: u32,
    m: u32,
    n: u32,
    k: u32,
    matrices: u32,
    batch_rank: u32,
    @align(16) operands: array<Operand, 2>,
    words: array<vec4u, WORD_QUADS>,
    axes: array<vec4u, MAX_AXES>,
}

@group(0) @binding(0) var<uniform> params: Params;

// One chunk of one matrix.
struct Part {
    split: u32,
    // Where A and B start.
    bases: vec2u,
    first_k: u32,
    end_k: u32,
}

fn part_of(index: u32) -> Part {
    let split = index / params.matrices;
    let offsets = vec2u(params.operands[SIDE_A].offset, params.operands[SIDE_B].offset);
    let bases = offsets + distances(index % params.matrices, 0u, params.batch_rank);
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

// Runs the epilogue on what lies inside C of four sums from `column` on. C_QUADS says that rows of C
// are whole quads.
fn store_quad(part: u32, row: u32, column: u32, sums: vec4f, ahead: Ahead) {
    if row >= params.m || column >= params.n {
        return;
    }
    let position = (part * params.m + row) * params.n + column;
    @if(C_QUADS) {
        finish(position, column, sums, ahead);
    } @else {
        // Not unrolled, since callers are: each copy of the epilogue adds to the time to compile.
        for (var i = 0u; i < min(4u, params.n - column); i++) {
            finish(position + i, column + i, sums[i], ahead);
        }
    }
}

// Part of every main loop: C = A·B for each matrix of a batch. A long k is split into chunks.

// Tiles are visited in groups of this many rows, so that those in flight share operands in the cache.
const GROUP_M = 8u;

// One chunk of one matrix.
struct Part {
    split: u32,
    // Where the batch strides of A and B lead.
    batch_offsets: vec2u,
    first_k: u32,
    end_k: u32,
}

fn part_of(index: u32) -> Part {
    var split = index;
    var batch_offsets = vec2u();
    if params.matrices > 1u {
        split /= params.matrices;
        batch_offsets = distances(index % params.matrices, 0u, params.batch_rank);
    }
    return Part(split, batch_offsets, split * params.chunk, min(params.k, (split + 1u) * params.chunk));
}

struct Tile {
    // Which part it belongs to.
    part: u32,
    // Its first row and column.
    corner: vec2u,
}

fn tile_of(workgroup_id: u32, size: vec2u) -> Tile {
    let rows = div_ceil(params.m, size.x);
    let columns = div_ceil(params.n, size.y);
    let index = workgroup_id % (rows * columns);
    let top = index / (GROUP_M * columns) * GROUP_M;
    let height = min(GROUP_M, rows - top);
    let within = index - top * columns;
    return Tile(workgroup_id / (rows * columns), vec2u(top + within % height, within / height) * size);
}

// The fallback mask has a word for each tile of C with sides FALLBACK_TILE. Tensor cores set it if
// plain f32 must compute that tile again.
fn fallback_index(part: u32, coord: vec2u) -> u32 {
    let mask_tile = coord / FALLBACK_TILE;
    return (part * div_ceil(params.m, FALLBACK_TILE) + mask_tile.x) * div_ceil(params.n, FALLBACK_TILE) + mask_tile.y;
}

// Reduces, by REDUCER, the values that are sent to each position of a row. Their destinations have been
// sorted, so a thread finds its values side by side and combines them in a fixed order, without
// atomics. In case many go to one position, a first dispatch reduces whole BLOCKS of them.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@group(0) @binding(2) var<storage, read> destinations: array<u32>;
@group(0) @binding(3) var<storage, read> order: array<u32>;
@group(0) @binding(4) var<storage, read> block_totals: array<Value>;
@if(HAS_RANKS) {
    @group(0) @binding(5) var<storage, read> ranks: array<u32>;
}
@group(0) @binding(100) var<storage, read_write> output: array<Value>;

fn destination(coord: Coord, rank: u32) -> u32 {
    return destinations[coord.starts.y + rank];
}

fn ranked_value(coord: Coord, rank: u32) -> Value {
    return term_at(address(coord, order[coord.starts.y + rank]));
}

// Whether a block starts at `rank`, and all its values have one destination.
fn starts_pure_block(coord: Coord, rank: u32) -> bool {
    let last = rank + params.block - 1u;
    return (rank & (params.block - 1u)) == 0u
        && last < params.sources
        && destination(coord, rank) == destination(coord, last);
}

fn reduce_block(coord: Coord) -> Value {
    let first = coord.index * params.block;
    var total = identity();
    if starts_pure_block(coord, first) {
        for (var i = 0u; i < params.block; i++) {
            total = combine(REDUCER, total, ranked_value(coord, first + i));
        }
    }
    return total;
}

fn reduce_destination(coord: Coord) -> Value {
    @if(HAS_RANKS) { var rank = ranks[coord.index]; } @else { var rank = rank_of(coord.starts.y, coord.index); }
    // Blocks have a total of their own, so that single values are not rounded against a large one.
    var of_blocks = identity();
    var of_values = identity();
    while rank < params.sources && destination(coord, rank) == coord.index {
        if starts_pure_block(coord, rank) {
            let at = dense_address(coord, rank / params.block, params.sources / params.block);
            of_blocks = combine(REDUCER, of_blocks, block_totals[at]);
            rank += params.block;
        } else {
            of_values = combine(REDUCER, of_values, ranked_value(coord, rank));
            rank += 1u;
        }
    }
    return combine(REDUCER, of_blocks, of_values);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    if position >= params.rows.count * params.row_len {
        return;
    }
    let coord = locate(position, params.row_len);
    @if(BLOCKS) {
        output[position] = reduce_block(coord);
    } @else {
        output[position] = reduce_destination(coord);
    }
}

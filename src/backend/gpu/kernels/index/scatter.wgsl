// Folds, by REDUCER, the values that are sent to each place of a line. Their destinations have been
// sorted, so a thread finds its values side by side and folds them in a fixed order, without
// atomics. In case many go to one place, a first dispatch folds whole BLOCKS of them.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@group(0) @binding(2) var<storage, read> destinations: array<u32>;
@group(0) @binding(3) var<storage, read> order: array<u32>;
@group(0) @binding(4) var<storage, read> block_totals: array<Value>;
@if(HAS_RANKS) {
    @group(0) @binding(5) var<storage, read> ranks: array<u32>;
}
@group(0) @binding(100) var<storage, read_write> output: array<Value>;

fn destination(spot: Spot, rank: u32) -> u32 {
    return destinations[spot.starts.y + rank];
}

fn ranked_value(spot: Spot, rank: u32) -> Value {
    return term_at(address(spot, order[spot.starts.y + rank]));
}

// Whether a block starts at `rank`, and all its values have one destination.
fn starts_pure_block(spot: Spot, rank: u32) -> bool {
    let last = rank + params.block - 1u;
    return (rank & (params.block - 1u)) == 0u
        && last < params.sources
        && destination(spot, rank) == destination(spot, last);
}

fn fold_block(spot: Spot) -> Value {
    let first = spot.place * params.block;
    var total = identity();
    if starts_pure_block(spot, first) {
        for (var i = 0u; i < params.block; i++) {
            total = combine(REDUCER, total, ranked_value(spot, first + i));
        }
    }
    return total;
}

fn fold_place(spot: Spot) -> Value {
    @if(HAS_RANKS) { var rank = ranks[spot.place]; } @else { var rank = rank_of(spot.starts.y, spot.place); }
    // Blocks have a total of their own, so that single values are not rounded against a large one.
    var of_blocks = identity();
    var of_values = identity();
    while rank < params.sources && destination(spot, rank) == spot.place {
        if starts_pure_block(spot, rank) {
            let at = dense_address(spot, rank / params.block, params.sources / params.block);
            of_blocks = combine(REDUCER, of_blocks, block_totals[at]);
            rank += params.block;
        } else {
            of_values = combine(REDUCER, of_values, ranked_value(spot, rank));
            rank += 1u;
        }
    }
    return combine(REDUCER, of_blocks, of_values);
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = global_index(invocation);
    if position >= params.rows.count * params.places {
        return;
    }
    let spot = locate(position, params.places);
    @if(BLOCKS) {
        output[position] = fold_block(spot);
    } @else {
        output[position] = fold_place(spot);
    }
}

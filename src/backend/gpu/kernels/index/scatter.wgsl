// Reduces, by REDUCER, the terms that are sent to each position of LANES neighbouring rows. Their destinations
// have been sorted, so a thread finds its terms side by side and combines them in a fixed order, without
// atomics. In case many go to one position, a first dispatch reduces whole BLOCKS of them.

// Terms in flight for each thread.
const UNROLL = 4u;

// If HAS_RANKS, this has where each position's terms start instead.
@group(0) @binding(1) var<storage, read> destinations: array<u32>;
@group(0) @binding(2) var<storage, read> order: array<u32>;
@group(0) @binding(3) var<storage, read> block_totals: array<Value>;

alias Totals = array<Value, LANES>;

fn empty() -> Totals {
    var totals: Totals;
    @unroll for (var lane = 0u; lane < LANES; lane++) { totals[lane] = identity(); }
    return totals;
}

// The terms of `count` ranks from `first` on, with a `gap` of more before the one that would be `gap_start`.
fn reduce_ranks(coord: Coord, first: u32, count: u32, gap_start: u32, gap: u32) -> Totals {
    var totals = empty();
    for (var done = 0u; done < count; done += UNROLL) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let rank = first + min(done + i, count - 1u);
            let source = order[coord.starts.x + rank + select(0u, gap, rank >= gap_start)];
            let terms = terms_at(dense_address(coord, source, params.sources));
            @unroll for (var lane = 0u; lane < LANES; lane++) {
                totals[lane] = combine(REDUCER, totals[lane], select(identity(), terms[lane], done + i < count));
            }
        }
    }
    return totals;
}

// Only a block whose terms all have one destination is needed.
fn reduce_block(coord: Coord) -> Totals {
    let first = coord.index * params.block;
    let is_pure = destinations[coord.starts.x + first] == destinations[coord.starts.x + first + params.block - 1u];
    return reduce_ranks(coord, first, select(0u, params.block, is_pure), 0u, 0u);
}

fn is_sent_to(coord: Coord, rank: u32) -> bool {
    return rank < params.sources && destinations[coord.starts.x + rank] == coord.index;
}

fn reduce_destination(coord: Coord) -> Totals {
    @if(HAS_RANKS) {
        let first = destinations[coord.index];
        let end = destinations[coord.index + 1u];
    } @else {
        let first = rank_of(coord.starts.x, coord.index);
        // In a sparse scatter most positions have one term or none, which spares them a second search.
        var end = first + u32(is_sent_to(coord, first));
        if is_sent_to(coord, end) {
            end = rank_of(coord.starts.x, coord.index + 1u);
        }
    }
    let first_block = div_ceil(first, params.block);
    let end_block = max(end / params.block, first_block);
    let gap = (end_block - first_block) * params.block;
    var totals = reduce_ranks(coord, first, end - first - gap, first_block * params.block, gap);
    // Blocks have a total of their own, so that single terms are not rounded against a large one.
    var of_blocks = empty();
    for (var block = first_block; block < end_block; block++) {
        let at = dense_address(coord, block, params.sources / params.block);
        @unroll for (var lane = 0u; lane < LANES; lane++) { of_blocks[lane] = combine(REDUCER, of_blocks[lane], block_totals[at + lane]); }
    }
    @unroll for (var lane = 0u; lane < LANES; lane++) { totals[lane] = combine(REDUCER, of_blocks[lane], totals[lane]); }
    return totals;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.rows.count / LANES * params.row_len {
        return;
    }
    let position = LANES * index;
    let coord = locate(position, params.row_len);
    let prefetched = prefetch(position, 0u);
    @if(BLOCKS) { let totals = reduce_block(coord); } @else { let totals = reduce_destination(coord); }
    @if(HAS_VEC4S) { let results = Results(totals[0], totals[1], totals[2], totals[3]); } @else { let results = totals[0]; }
    run_epilogue(position, 0u, results, prefetched);
}

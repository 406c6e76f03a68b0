// Reduces, by REDUCER, the terms that are sent to each position of LANES neighbouring rows. Their destinations
// have been sorted, so a thread finds its terms side by side and combines them in a fixed order, without
// atomics. In case many go to one position, a first dispatch reduces whole BLOCKS of them.
// A thread takes a RUN of neighbouring positions, whose terms follow each other, so it searches for the first alone.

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

fn first_rank(coord: Coord) -> u32 {
    @if(HAS_RANKS) { return destinations[coord.index]; } @else { return rank_of(coord.starts.x, coord.index); }
}

fn end_rank(coord: Coord, first: u32) -> u32 {
    @if(HAS_RANKS) {
        return destinations[coord.index + 1u];
    } @else {
        // In a sparse scatter most positions have one term or none, which spares them a second search.
        var end = first + u32(is_sent_to(coord, first));
        if is_sent_to(coord, end) {
            end = rank_of(coord.starts.x, coord.index + 1u);
        }
        return end;
    }
}

fn reduce_destination(coord: Coord, first: u32, end: u32) -> Totals {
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
    let runs = div_ceil(params.row_len, RUN);
    if index >= params.rows.count / LANES * runs {
        return;
    }
    let start = LANES * (index / runs * params.row_len + index % runs * RUN);
    var coord = locate(start, params.row_len);
    var end = 0u;
    @unroll for (var step = 0u; step < RUN; step++) {
        if step == 0u || coord.index < params.row_len {
            let prefetched = prefetch(start + step, 0u);
            @if(BLOCKS) {
                let totals = reduce_block(coord);
            } @else {
                var first = end;
                if step == 0u {
                    first = first_rank(coord);
                }
                end = end_rank(coord, first);
                let totals = reduce_destination(coord, first, end);
            }
            @if(HAS_VEC4S) { let results = Results(totals[0], totals[1], totals[2], totals[3]); } @else { let results = totals[0]; }
            run_epilogue(start + step, 0u, results, prefetched);
            coord.index++;
        }
    }
}

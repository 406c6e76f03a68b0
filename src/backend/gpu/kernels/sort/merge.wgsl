// A stable merge sort of rows, by integer keys. Each thread takes one key, counts those that go
// before it, and writes it there with its original position. The first dispatch compares all pairs
// in each run. Each later one MERGES sorted runs in pairs, by binary search.

@if(MERGES) {
    @group(0) @binding(2) var<storage, read> order_so_far: array<u32>;
}
@group(0) @binding(100) var<storage, read_write> sorted: array<Value>;
@group(0) @binding(101) var<storage, read_write> order: array<u32>;

fn goes_before(coord: Coord, index: u32, own: Value) -> bool {
    let other = key_at(coord, index);
    return select(is_less(other, own), index < coord.index, all(other == own));
}

fn rank_by_comparing(coord: Coord, own: Value, start: u32, end: u32) -> u32 {
    var rank = 0u;
    for (var index = start; index < end; index++) {
        rank += u32(goes_before(coord, index, own));
    }
    return rank;
}

fn rank_by_merging(coord: Coord, own: Value, start: u32, end: u32) -> u32 {
    let middle = start + params.stage / 2u;
    let in_first = coord.index < middle;
    let sibling = select(vec2u(start, middle), vec2u(middle, end), in_first);
    var passed = 0u;
    for (var step = params.stage / 2u; step > 0u; step /= 2u) {
        let last = sibling.x + passed + step - 1u;
        if last < sibling.y && goes_before(coord, last, own) {
            passed += step;
        }
    }
    return passed + coord.index - select(middle, start, in_first);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    if position >= params.rows.count * params.size {
        return;
    }
    let coord = locate(position, params.size);
    let own = key_at(coord, coord.index);
    let start = coord.index / params.stage * params.stage;
    let end = min(start + params.stage, params.size);
    @if(MERGES) {
        let rank = rank_by_merging(coord, own, start, end);
        let origin = order_so_far[position];
    } @else {
        let rank = rank_by_comparing(coord, own, start, end);
        let origin = coord.index;
    }
    let at = position - coord.index + start + rank;
    sorted[at] = own;
    order[at] = origin;
}

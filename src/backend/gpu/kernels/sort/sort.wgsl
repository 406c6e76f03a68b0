// A stable merge sort of lines, by integer keys. Each thread takes one key, counts those that go
// before it, and writes it there with its original position. The first dispatch compares all pairs
// in each run. Each later one MERGES sorted runs in pairs, by binary search.
//
// `key_of` makes a key of what is `Stored`.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@if(MERGES) {
    @group(0) @binding(2) var<storage, read> order_so_far: array<u32>;
}
@group(0) @binding(100) var<storage, read_write> sorted: array<Value>;
@group(0) @binding(101) var<storage, read_write> order: array<u32>;

fn key_at(spot: Spot, place: u32) -> Value {
    return key_of(input[address(spot, place)]) ^ Value(params.inversion);
}

fn goes_before(spot: Spot, place: u32, own: Value) -> bool {
    let other = key_at(spot, place);
    return select(is_less(other, own), place < spot.place, all(other == own));
}

fn rank_by_comparing(spot: Spot, own: Value, start: u32, end: u32) -> u32 {
    var rank = 0u;
    for (var place = start; place < end; place++) {
        rank += u32(goes_before(spot, place, own));
    }
    return rank;
}

fn rank_by_merging(spot: Spot, own: Value, start: u32, end: u32) -> u32 {
    let middle = start + params.run / 2u;
    let in_first = spot.place < middle;
    let sibling = select(vec2u(start, middle), vec2u(middle, end), in_first);
    var passed = 0u;
    for (var step = params.run / 2u; step > 0u; step /= 2u) {
        let last = sibling.x + passed + step - 1u;
        if last < sibling.y && goes_before(spot, last, own) {
            passed += step;
        }
    }
    return passed + spot.place - select(middle, start, in_first);
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = global_index(invocation);
    if position >= params.rows.count * params.size {
        return;
    }
    let spot = locate(position, params.size);
    let own = key_at(spot, spot.place);
    let start = spot.place / params.run * params.run;
    let end = min(start + params.run, params.size);
    @if(MERGES) {
        let rank = rank_by_merging(spot, own, start, end);
        let origin = order_so_far[position];
    } @else {
        let rank = rank_by_comparing(spot, own, start, end);
        let origin = spot.place;
    }
    let at = position - spot.place + start + rank;
    sorted[at] = own;
    order[at] = origin;
}

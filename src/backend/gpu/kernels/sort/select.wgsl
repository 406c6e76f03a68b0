// The first `params.stage` keys of each tile of a row, in order. An item is a key, as unsigned, and then its
// original position, so no two are equal. A byte at a time from the top, the workgroup counts the items that match
// the last wanted one so far, and so finds its next byte.

const TILE = ITEMS * THREADS;
const DIGITS = THREADS;
// The counts are summed in groups of this many.
const GROUP = 16u;

@if(HAS_ORDER) {
    @group(0) @binding(2) var<storage, read> order_so_far: array<u32>;
}
@group(0) @binding(100) var<storage, read_write> sorted: array<Value>;
@group(0) @binding(101) var<storage, read_write> order: array<u32>;

var<workgroup> counts: array<atomic<u32>, DIGITS>;
var<workgroup> group_counts: array<u32, DIGITS / GROUP>;
// The next byte, how many of the items that have it are wanted, and how many there are.
var<workgroup> found: vec3u;
var<workgroup> chosen: array<vec2u, MAX_WANTED>;
var<workgroup> chosen_count: atomic<u32>;

fn goes_before(a: vec2u, b: vec2u) -> bool {
    return select(a.x < b.x, a.y < b.y, a.x == b.x);
}

// Sets `found` for the digit that has the item of this `rank`, which counts from 1.
fn find_digit(rank: u32, thread: u32) {
    if thread < DIGITS / GROUP {
        var sum = 0u;
        for (var i = 0u; i < GROUP; i++) { sum += atomicLoad(&counts[thread * GROUP + (i + thread) % GROUP]); }
        group_counts[thread] = sum;
    }
    workgroupBarrier();
    var before = 0u;
    for (var group = 0u; group < thread / GROUP; group++) { before += group_counts[group]; }
    if before < rank && rank <= before + group_counts[thread / GROUP] {
        for (var digit = thread / GROUP * GROUP; digit < thread; digit++) { before += atomicLoad(&counts[digit]); }
        let own = atomicLoad(&counts[thread]);
        if before < rank && rank <= before + own { found = vec3u(thread, rank - before, own); }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tiles = div_ceil(params.size, TILE);
    let row = workgroup_index(grid) / tiles;
    let tile = workgroup_index(grid) % tiles;
    if row >= params.rows.count {
        return;
    }
    let coord = start_of(row);
    let len = min(TILE, params.size - tile * TILE);
    let wanted = min(params.stage, len);
    var items: array<vec2u, ITEMS>;
    @unroll for (var i = 0u; i < ITEMS; i++) {
        let index = tile * TILE + min(i * THREADS + thread, len - 1u);
        @if(HAS_ORDER) { let origin = order_so_far[row * params.size + index]; } @else { let origin = index; }
        items[i] = vec2u(bitcast<u32>(key_at(coord, index)) ^ SIGN_BIT, origin);
    }
    if thread == 0u { atomicStore(&chosen_count, 0u); }

    // The bits of the last wanted item that are known, and what they are.
    var known = vec2u();
    var last = vec2u();
    var rank = wanted;
    for (var byte = 0u; byte < 8u; byte++) {
        let shift = 24u - byte % 4u * 8u;
        let word = select(vec2u(0u, 1u), vec2u(1u, 0u), byte < 4u);
        atomicStore(&counts[thread], 0u);
        workgroupBarrier();
        @unroll for (var i = 0u; i < ITEMS; i++) {
            if i * THREADS + thread < len && all((items[i] & known) == last) {
                atomicAdd(&counts[(select(items[i].y, items[i].x, byte < 4u) >> shift) % DIGITS], 1u);
            }
        }
        workgroupBarrier();
        find_digit(rank, thread);
        let next = workgroupUniformLoad(&found);
        known |= word * ((DIGITS - 1u) << shift);
        last |= word * (next.x << shift);
        rank = next.y;
        if rank == next.z {
            break;
        }
    }

    @unroll for (var i = 0u; i < ITEMS; i++) {
        if i * THREADS + thread < len && !goes_before(last, items[i] & known) {
            chosen[atomicAdd(&chosen_count, 1u)] = items[i];
        }
    }
    workgroupBarrier();
    let first = row * (params.size / TILE * params.stage + min(params.stage, params.size % TILE)) + tile * params.stage;
    for (var own = thread; own < wanted; own += THREADS) {
        let item = chosen[own];
        var place = first;
        for (var other = 0u; other < wanted; other++) { place += u32(goes_before(chosen[other], item)); }
        sorted[place] = bitcast<Value>(item.x ^ SIGN_BIT);
        order[place] = item.y;
    }
}

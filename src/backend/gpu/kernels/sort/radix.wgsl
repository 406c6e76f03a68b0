// One pass of a stable radix sort of rows, by the byte from bit `params.stage` on. A workgroup takes a tile of a
// row. The first dispatch COUNTS its digits, as [rows, digits, tiles]. The second has the running sums of those,
// and moves each key to its place.

const DIGITS = THREADS;
const TILE = ROUNDS * THREADS;
const WORDS = THREADS / 32u;

fn digit_of(key: Value) -> u32 {
    @if(IS_LONG) {
        let word = select(key.x, key.y ^ SIGN_BIT, params.stage >= 32u);
    } @else {
        let word = bitcast<u32>(key) ^ SIGN_BIT;
    }
    return (word >> (params.stage % 32u)) % DIGITS;
}

@if(COUNTS) {
    @group(0) @binding(100) var<storage, read_write> counts: array<u32>;
    var<workgroup> own_counts: array<atomic<u32>, DIGITS>;

    fn run(row: u32, tile: u32, tiles: u32, thread: u32) {
        atomicStore(&own_counts[thread], 0u);
        workgroupBarrier();
        let coord = start_of(row);
        @unroll for (var round = 0u; round < ROUNDS; round++) {
            let index = tile * TILE + round * THREADS + thread;
            atomicAdd(&own_counts[digit_of(key_at(coord, min(index, params.size - 1u)))], u32(index < params.size));
        }
        workgroupBarrier();
        counts[(row * DIGITS + thread) * tiles + tile] = atomicLoad(&own_counts[thread]);
    }
} @else {
    @group(0) @binding(2) var<storage, read> ends: array<u32>;
    @if(HAS_ORDER) {
        @group(0) @binding(3) var<storage, read> order_so_far: array<u32>;
    }
    @group(0) @binding(100) var<storage, read_write> sorted: array<Value>;
    @group(0) @binding(101) var<storage, read_write> order: array<u32>;

    // For each digit: where its next key goes, and a bit for each thread that has it in this round.
    var<workgroup> places: array<u32, DIGITS>;
    var<workgroup> holders: array<atomic<u32>, WORDS * DIGITS>;

    fn run(row: u32, tile: u32, tiles: u32, thread: u32) {
        let before = thread * tiles + tile;
        places[thread] = row * params.size + select(0u, ends[row * DIGITS * tiles + max(before, 1u) - 1u], before > 0u);
        @unroll for (var word = 0u; word < WORDS; word++) { atomicStore(&holders[word * DIGITS + thread], 0u); }
        let coord = start_of(row);
        let own_bit = 1u << (thread % 32u);
        for (var round = 0u; round < ROUNDS; round++) {
            let index = tile * TILE + round * THREADS + thread;
            let inside = min(index, params.size - 1u);
            let key = key_at(coord, inside);
            @if(HAS_ORDER) { let origin = order_so_far[row * params.size + inside]; } @else { let origin = index; }
            let digit = digit_of(key);
            let own_word = thread / 32u * DIGITS + digit;
            workgroupBarrier();
            atomicOr(&holders[own_word], select(0u, own_bit, index == inside));
            workgroupBarrier();
            var rank = 0u;
            var total = 0u;
            @unroll for (var word = 0u; word < WORDS; word++) {
                let bits = atomicLoad(&holders[word * DIGITS + digit]);
                if word == thread / 32u { rank = total + countOneBits(bits & (own_bit - 1u)); }
                total += countOneBits(bits);
            }
            let place = places[digit] + rank;
            workgroupBarrier();
            if index == inside {
                atomicStore(&holders[own_word], 0u);
                if rank + 1u == total { places[digit] = place + 1u; }
                sorted[place] = key;
                order[place] = origin;
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tiles = div_ceil(params.size, TILE);
    let row = workgroup_index(grid) / tiles;
    if row < params.rows.count {
        run(row, workgroup_index(grid) % tiles, tiles, thread);
    }
}

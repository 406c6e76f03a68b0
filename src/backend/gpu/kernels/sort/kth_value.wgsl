// Radix selection. A workgroup finds one of a row's `params.stage` ranks, a byte at a time from the highest. After the
// key's bytes come those of its position, which break ties as a stable sort does.

const DIGITS = THREADS;
// The counts are summed in this many runs, of as many each.
const RUNS = 16u;
const KEY_BYTES = 4u;

@group(0) @binding(2) var<storage, read> ranks: array<u32>;
@group(0) @binding(100) var<storage, read_write> positions: array<u32>;

// The candidates: those that have the `known` bits of this key and position. The rank is among them.
struct Search {
    bits: vec2u,
    known: vec2u,
    rank: u32,
    candidates: u32,
}

var<workgroup> counts: array<atomic<u32>, DIGITS>;
var<workgroup> run_counts: array<u32, RUNS>;
var<workgroup> narrowed: Search;

fn bits_at(coord: Coord, index: u32) -> vec2u {
    return vec2u(bitcast<u32>(key_at(coord, index)) ^ SIGN_BIT, index);
}

fn is_candidate(search: Search, bits: vec2u) -> bool {
    return all((bits & search.known) == search.bits);
}

// The candidates whose digit is less than this one.
fn count_below(digit: u32) -> u32 {
    var count = 0u;
    for (var run = 0u; run < digit / RUNS; run++) {
        count += run_counts[run];
    }
    for (var earlier = digit / RUNS * RUNS; earlier < digit; earlier++) {
        count += atomicLoad(&counts[earlier]);
    }
    return count;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let own = workgroup_index(grid);
    if own >= params.rows.count * params.stage {
        return;
    }
    let coord = start_of(own / params.stage);
    let bytes = KEY_BYTES + firstLeadingBit(params.size - 1u) / 8u + 1u;
    var search = Search(vec2u(), vec2u(), ranks[own], params.size);
    for (var byte = 0u; byte < bytes && search.candidates > 1u; byte++) {
        let is_of_key = byte < KEY_BYTES;
        let shift = 8u * (select(bytes, KEY_BYTES, is_of_key) - 1u - byte);
        atomicStore(&counts[thread], 0u);
        workgroupBarrier();
        for (var index = thread; index < params.size; index += THREADS) {
            let bits = bits_at(coord, index);
            if is_candidate(search, bits) {
                atomicAdd(&counts[(select(bits.y, bits.x, is_of_key) >> shift) % DIGITS], 1u);
            }
        }
        workgroupBarrier();
        if thread < RUNS {
            var count = 0u;
            for (var digit = thread * RUNS; digit < (thread + 1u) * RUNS; digit++) {
                count += atomicLoad(&counts[digit]);
            }
            run_counts[thread] = count;
        }
        workgroupBarrier();
        let count = atomicLoad(&counts[thread]);
        if count > 0u {
            // It wraps around if the rank lies below this digit.
            let rank = search.rank - count_below(thread);
            let unit = select(vec2u(0u, 1u), vec2u(1u, 0u), is_of_key) << vec2u(shift);
            if rank < count {
                narrowed = Search(search.bits + thread * unit, search.known + (DIGITS - 1u) * unit, rank, count);
            }
        }
        search = workgroupUniformLoad(&narrowed);
    }
    for (var index = thread; index < params.size; index += THREADS) {
        if is_candidate(search, bits_at(coord, index)) {
            positions[own] = index;
        }
    }
}

// Matmul on tensor cores. A workgroup owns TILE_M × TILE_N of C, and a subgroup a warp tile of ROWS ×
// COLUMNS fragments. The next k-tile is fetched while this one is multiplied.
//
// If IS_SPLIT, steps of the operands alternate between high and low halves. If HAS_FALLBACK, the
// kernel marks the results that f16's range may have harmed.

const WARP_TILE = vec2(ROWS * FRAGMENT_M, COLUMNS * FRAGMENT_N);
const TILE_M = WARP_TILES_DOWN * ROWS * FRAGMENT_M;
const TILE_N = WARP_TILES_ACROSS * COLUMNS * FRAGMENT_N;
const WARP_TILES = WARP_TILES_DOWN * WARP_TILES_ACROSS;
const TILE_THREADS = WARP_TILES * SUBGROUP;
const IS_SCALED = vec2(A_IS_SCALED, B_IS_SCALED);

// Sums leave through a staging buffer with one fragment of each warp tile, LANES columns to a thread.
const STAGING_WIDTH = FRAGMENT_N / LANES;
const STAGING_PITCH = WARP_TILES * STAGING_WIDTH + 4u * ROW_PADDING / LANES;
const STORES = (FRAGMENT_M * STAGING_WIDTH + SUBGROUP - 1u) / SUBGROUP;
// A small fragment may not have a store for each of SUBGROUP threads.
const STORING_THREADS = min(SUBGROUP, FRAGMENT_M * STAGING_WIDTH);

var<workgroup> staging: array<Sums, FRAGMENT_M * STAGING_PITCH>;

// Each run of SUBGROUP threads stores a warp tile. They are its holders only if the size is exact.
fn sync_staging() {
    @if(EXACT_SUBGROUPS) { sync_subgroup(); } @else { workgroupBarrier(); }
}

fn holds_warp_tile(subgroup: u32) -> bool {
    return EXACT_SUBGROUPS || subgroup < WARP_TILES;
}

@if(HAS_SCALES) {
    @group(0) @binding(FIRST_ROUTE_BINDING) var<storage, read> packed_scales: array<u32>;
    // Of the tile's rows, then of its columns.
    var<workgroup> scales: array<u32, TILE_M + TILE_N>;

    fn stage_scales(tile: Tile, split: u32) {
        let outers = vec2u(params.m, params.n);
        let matrix = (tile.part - split * params.matrices) / params.scales.matrix_run;
        @unroll for (var side = 0u; side < 2u; side++) {
            let chunk = matrix * params.scales.matrix_stride[side] + split * params.scales.split_stride[side];
            @unroll for (var i = 0u; i < (TILE_M + TILE_N) / TILE_THREADS + 1u; i++) {
                let outer = thread + i * TILE_THREADS;
                if i * TILE_THREADS < TILE[side] && outer < TILE[side] {
                    let inside = min(tile.corner[side] + outer, outers[side] - 1u);
                    let at = params.scales.first[side] + chunk + inside / params.scales.run[side] % params.scales.period[side];
                    var word = bitcast<u32>(1.0f);
                    if IS_SCALED[side] { word = packed_scales[at]; }
                    scales[side * TILE_M + outer] = word;
                }
            }
        }
    }
}

@if(HAS_FALLBACK) {
    @group(0) @binding(FALLBACK_MASK_BINDING) var<storage, read_write> fallback_mask: array<atomic<u32>>;

    var<private> needs_fallback: bool;

    // A value that underflowed is off by 2⁻³⁷ or so, and is multiplied by one under 2¹⁵. So a sum of at
    // least √k / 2 is still right to 2⁻²¹. Unless IS_SPLIT those are 2⁻²⁵ and 2⁻⁹, which serves
    // bf16. Infinities fall back too, since they meet low halves of either sign, or values that became zero.
    fn may_be_inexact(sum: f32, words: vec2u) -> bool {
        let may_underflow = (words.x & STATUS_BITS) * (words.y & STATUS_BITS) >= SOME_UNDERFLOW;
        return !is_finite(sum) | (may_underflow & (abs(sum) < 0.5 * sqrt(f32(params.chunk >> u32(IS_SPLIT)))));
    }

    // A warp tile is at most twice as long as a tile of the mask, so marking its corners and middles marks all that it touches.
    fn mark_for_fallback(tile: Tile) {
        for (var i = 0u; i < 9u; i++) {
            let corner = tile.corner + warp_tile_corner(thread / SUBGROUP) + vec2u(i / 3u, i % 3u) * (WARP_TILE - 1u) / 2u;
            atomicStore(&fallback_mask[fallback_index(tile.part, min(corner, vec2u(params.m, params.n) - 1u))], 1u);
        }
    }
}

alias WarpTile = array<FragmentC, ROWS * COLUMNS>;

fn multiply(sums: ptr<function, WarpTile>, a_warp_tile: u32, b_warp_tile: u32) {
    @if(IS_SPLIT) {
        @unroll for (var pair = 0u; pair < DEPTH / FRAGMENT_K / 2u; pair++) {
            var highs: array<FragmentB, COLUMNS>;
            var lows: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                highs[j] = fragment_of_b(b_warp_tile, j, 2u * pair);
                lows[j] = fragment_of_b(b_warp_tile, j, 2u * pair + 1u);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let high = fragment_of_a(a_warp_tile, i, 2u * pair);
                let low = fragment_of_a(a_warp_tile, i, 2u * pair + 1u);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    let small = coopMultiplyAdd(low, highs[j], coopMultiplyAdd(high, lows[j], FragmentC()));
                    // Tensor cores truncate as they add, so the running sum stays outside them.
                    (*sums)[i * COLUMNS + j] += coopMultiplyAdd(high, highs[j], small * (1.0 / LOW_SCALE));
                }
            }
        }
    } @else {
        @unroll for (var step = 0u; step < DEPTH / FRAGMENT_K; step++) {
            var columns: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                columns[j] = fragment_of_b(b_warp_tile, j, step);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let rows = fragment_of_a(a_warp_tile, i, step);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    (*sums)[i * COLUMNS + j] = coopMultiplyAdd(rows, columns[j], (*sums)[i * COLUMNS + j]);
                }
            }
        }
    }
}

fn warp_tile_corner(index: u32) -> vec2u {
    return vec2u(index / WARP_TILES_ACROSS, index % WARP_TILES_ACROSS) * WARP_TILE;
}

// The row and the column, within a fragment, of one of the thread's stores.
fn store_coord(store: u32) -> vec2u {
    let lane = thread % STORING_THREADS;
    return vec2u(lane / STAGING_WIDTH + store * (SUBGROUP / STAGING_WIDTH), lane % STAGING_WIDTH * LANES);
}

// What the epilogue reads for the tile's `coord`, or for the nearest one inside C.
fn prefetch_at(tile: Tile, coord: vec2u) -> Prefetched {
    let inside = min(tile.corner + coord, vec2u(params.m - 1u, params.n - LANES));
    return prefetch(position_in_c(tile.part, inside.x, inside.y), inside.y);
}

fn store(tile: Tile, coord: vec2u, scaled: Sums, prefetched: Prefetched) {
    let at = tile.corner + coord;
    let has_stores = STORING_THREADS == SUBGROUP || thread % SUBGROUP < STORING_THREADS;
    let is_inside = has_stores & all(at < vec2u(params.m, params.n));
    var sums = vec4f(scaled);
    @if(HAS_SCALES) {
        @unroll for (var i = 0u; i < LANES; i++) {
            let words = vec2u(scales[coord.x], scales[TILE_M + coord.y + i]);
            @if(HAS_FALLBACK) { needs_fallback |= is_inside & may_be_inexact(sums[i], words); }
            // In two steps, since the whole factor can be out of range when the result is not.
            let root = from_bits(words.x & ~STATUS_BITS) * from_bits(words.y & ~STATUS_BITS);
            sums[i] = opaque(sums[i] * root, 0u) * root;
        }
    }
    if is_inside {
        @if(C_VEC4S) { let results = sums; } @else { let results = sums.x; }
        run_epilogue(position_in_c(tile.part, at.x, at.y), at.y, results, prefetched);
    }
}

// Stores the first row of fragments of each warp tile, as its row `i`.
fn store_row(tile: Tile, sums: ptr<function, WarpTile>, subgroup: u32, i: u32) {
    let corner = warp_tile_corner(thread / SUBGROUP) + vec2u(i * FRAGMENT_M, 0u);
    var prefetched: array<Prefetched, COLUMNS * STORES>;
    @if(PREFETCHES) {
        // Without a branch here, NVIDIA's compiler moves the loads down to their use.
        if params.m > 0u {
            @unroll for (var s = 0u; s < COLUMNS * STORES; s++) {
                let coord = corner + vec2u(0u, s / STORES * FRAGMENT_N) + store_coord(s % STORES);
                prefetched[s] = prefetch_at(tile, coord);
            }
        }
    }
    @unroll for (var j = 0u; j < COLUMNS; j++) {
        // naga panics on a coopStore whose arguments are computed in place.
        let at = subgroup % WARP_TILES * STAGING_WIDTH;
        let sum = (*sums)[j];
        let pitch = STAGING_PITCH;
        sync_staging();
        if holds_warp_tile(subgroup) { coopStoreT(sum, &staging[at], pitch); }
        sync_staging();
        var found: array<Sums, STORES>;
        @unroll for (var s = 0u; s < STORES; s++) {
            let coord = store_coord(s);
            found[s] = staging[coord.x * STAGING_PITCH + thread / SUBGROUP * STAGING_WIDTH + coord.y / LANES];
        }
        @unroll for (var s = 0u; s < STORES; s++) {
            store(tile, corner + vec2u(0u, j * FRAGMENT_N) + store_coord(s), found[s], prefetched[j * STORES + s]);
        }
    }
}

@compute @workgroup_size(TILE_THREADS)
fn main(
    grid: Grid,
    @builtin(local_invocation_index) local_index: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let tile = tile_of(workgroup_index(grid), TILE);
    let part = part_of(tile.part);
    if part.split >= params.splits {
        return;
    }
    thread = select(local_index, subgroup * SUBGROUP + lane, EXACT_SUBGROUPS);
    let own_warp_tile = subgroup % WARP_TILES;
    let a_warp_tile = warp_tile_offset(SIDE_A, warp_tile_corner(own_warp_tile).x);
    let b_warp_tile = warp_tile_offset(SIDE_B, warp_tile_corner(own_warp_tile).y);
    seek(cursors_at(part.batch_offsets, tile.corner, part.first_k));

    var sums: WarpTile;
    fetch(true);
    @if(HAS_SCALES) { stage_scales(tile, part.split); }
    stage(part.end_k - part.first_k);
    // NVIDIA's compiler copies values that are fetched in one pass of a loop and staged in the next, and
    // waits for them to do so.
    for (var k = part.first_k + DEPTH;; k += DEPTH) {
        fetch(k < part.end_k);
        if holds_warp_tile(subgroup) { multiply(&sums, a_warp_tile, b_warp_tile); }
        if k >= part.end_k {
            break;
        }
        workgroupBarrier();
        stage(part.end_k - k);
    }

    // Each copy of the epilogue adds to the time to compile, so this loop shifts each row to the front.
    for (var i = 0u; i < ROWS * params.one; i++) {
        store_row(tile, &sums, subgroup, i);
        @unroll for (var later = COLUMNS; later < ROWS * COLUMNS; later++) {
            sums[later - COLUMNS] = sums[later];
        }
    }
    @if(HAS_FALLBACK) {
        if needs_fallback { mark_for_fallback(tile); }
    }
}

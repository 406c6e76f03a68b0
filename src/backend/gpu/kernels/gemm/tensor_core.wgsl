// Matmul on tensor cores. A workgroup owns TILE_M × TILE_N of C, and a subgroup a patch of ROWS ×
// COLUMNS fragments. The next slab is fetched while this one is multiplied.
//
// If IS_SPLIT, steps of the operands alternate between high and low halves, and the kernel marks
// the results that those may not hold to f32's accuracy.

const PATCH = vec2(ROWS, COLUMNS) * FRAGMENT;
const TILE_M = PATCHES_DOWN * ROWS * FRAGMENT;
const TILE_N = PATCHES_ACROSS * COLUMNS * FRAGMENT;
const PATCHES = PATCHES_DOWN * PATCHES_ACROSS;
const TILE_THREADS = PATCHES * SUBGROUP;
const IS_SCALED = vec2(A_IS_SCALED, B_IS_SCALED);

// Sums leave through a strip that holds one fragment of each patch, LANES columns to a thread.
const STRIP_WIDTH = FRAGMENT / LANES;
const STRIP_PITCH = PATCHES * STRIP_WIDTH + 4u * ROW_PADDING / LANES;
const STORES = FRAGMENT * STRIP_WIDTH / SUBGROUP;

var<workgroup> strip: array<Sums, FRAGMENT * STRIP_PITCH>;

@if(HAS_SCALES) {
    @group(0) @binding(FIRST_ROUTE_BINDING) var<storage, read> line_scales: array<u32>;
    // Of the tile's rows, then of its columns.
    var<workgroup> scales: array<u32, TILE_M + TILE_N>;

    fn stage_scales(tile: Tile, split: u32) {
        let lines = vec2u(params.m, params.n);
        @unroll for (var side = 0u; side < 2u; side++) {
            let chunk = (tile.part - split * params.matrices) * params.scales.stride[side] + split * lines[side];
            @unroll for (var i = 0u; i < (TILE_M + TILE_N) / TILE_THREADS + 1u; i++) {
                let line = thread + i * TILE_THREADS;
                if i * TILE_THREADS < TILE[side] && line < TILE[side] {
                    let at = params.scales.first[side] + chunk + min(tile.corner[side] + line, lines[side] - 1u);
                    var word = bitcast<u32>(1.0f);
                    if IS_SCALED[side] { word = line_scales[at]; }
                    scales[side * TILE_M + line] = word;
                }
            }
        }
    }
}

@if(IS_SPLIT) {
    @group(0) @binding(DOUBTS_BINDING) var<storage, read_write> doubts: array<atomic<u32>>;

    var<private> has_doubt: bool;

    // A cut value is off by 2⁻³⁷ or so, and meets one under 2¹⁵. So a sum of at least √k / 2 is still
    // right to 2⁻²¹. Infinities are doubtful too, since they meet low halves of either sign.
    fn is_doubtful(sum: f32, words: vec2u) -> bool {
        let may_be_cut = (words.x & GRADE_BITS) * (words.y & GRADE_BITS) >= SOME_CUT;
        return !is_finite(sum) | (may_be_cut & (abs(sum) < 0.5 * sqrt(f32(params.chunk / 2u))));
    }

    // A patch is no larger than a square of `doubts`, so its corners lie in all that it touches.
    fn report_doubt(tile: Tile) {
        @unroll for (var i = 0u; i < 4u; i++) {
            let corner = tile.corner + patch_corner(thread / SUBGROUP) + vec2u(i / 2u, i % 2u) * (PATCH - 1u);
            atomicStore(&doubts[doubt_index(tile.part, min(corner, vec2u(params.m, params.n) - 1u))], 1u);
        }
    }
}

alias Patch = array<FragmentC, ROWS * COLUMNS>;

fn multiply(sums: ptr<function, Patch>, a_patch: u32, b_patch: u32) {
    @if(IS_SPLIT) {
        @unroll for (var pair = 0u; pair < DEPTH / FRAGMENT / 2u; pair++) {
            var highs: array<FragmentB, COLUMNS>;
            var lows: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                highs[j] = fragment_of_b(b_patch, j, 2u * pair);
                lows[j] = fragment_of_b(b_patch, j, 2u * pair + 1u);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let high = fragment_of_a(a_patch, i, 2u * pair);
                let low = fragment_of_a(a_patch, i, 2u * pair + 1u);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    let small = coopMultiplyAdd(low, highs[j], coopMultiplyAdd(high, lows[j], FragmentC()));
                    // Tensor cores truncate as they add, so the running sum stays outside them.
                    (*sums)[i * COLUMNS + j] += coopMultiplyAdd(high, highs[j], small * (1.0 / LOW_SCALE));
                }
            }
        }
    } @else {
        @unroll for (var step = 0u; step < DEPTH / FRAGMENT; step++) {
            var columns: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                columns[j] = fragment_of_b(b_patch, j, step);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let rows = fragment_of_a(a_patch, i, step);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    (*sums)[i * COLUMNS + j] = coopMultiplyAdd(rows, columns[j], (*sums)[i * COLUMNS + j]);
                }
            }
        }
    }
}

fn patch_corner(index: u32) -> vec2u {
    return vec2u(index / PATCHES_ACROSS, index % PATCHES_ACROSS) * PATCH;
}

// The row and the column, within a fragment, of one of the thread's stores.
fn store_place(store: u32) -> vec2u {
    let lane = thread % SUBGROUP;
    return vec2u(lane / STRIP_WIDTH + store * (SUBGROUP / STRIP_WIDTH), lane % STRIP_WIDTH * LANES);
}

// What the epilogue reads for the tile's `place`, or for the nearest one inside C.
fn ahead_of_place(tile: Tile, place: vec2u) -> Ahead {
    let inside = min(tile.corner + place, vec2u(params.m - 1u, params.n - LANES));
    return ahead_of(position_in_c(tile.part, inside.x, inside.y), inside.y);
}

fn store(tile: Tile, place: vec2u, scaled: Sums, ahead: Ahead) {
    let at = tile.corner + place;
    let is_inside = all(at < vec2u(params.m, params.n));
    var sums = vec4f(scaled);
    @if(HAS_SCALES) {
        @unroll for (var i = 0u; i < LANES; i++) {
            let words = vec2u(scales[place.x], scales[TILE_M + place.y + i]);
            @if(IS_SPLIT) { has_doubt |= is_inside & is_doubtful(sums[i], words); }
            // In two steps, since the whole factor can be out of range when the result is not.
            let root = from_bits(words.x & ~GRADE_BITS) * from_bits(words.y & ~GRADE_BITS);
            sums[i] = settled(sums[i] * root, 0u) * root;
        }
    }
    if is_inside {
        @if(C_QUADS) { let results = sums; } @else { let results = sums.x; }
        finish(position_in_c(tile.part, at.x, at.y), at.y, results, ahead);
    }
}

// Stores the first row of fragments of each patch, as its row `i`.
fn store_row(tile: Tile, sums: ptr<function, Patch>, own_patch: u32, i: u32) {
    let corner = patch_corner(thread / SUBGROUP) + vec2u(i * FRAGMENT, 0u);
    var ahead: array<Ahead, COLUMNS * STORES>;
    @if(READS_AHEAD) {
        // Without a branch here, NVIDIA's compiler moves the loads down to their use.
        if params.m > 0u {
            @unroll for (var s = 0u; s < COLUMNS * STORES; s++) {
                let place = corner + vec2u(0u, s / STORES * FRAGMENT) + store_place(s % STORES);
                ahead[s] = ahead_of_place(tile, place);
            }
        }
    }
    @unroll for (var j = 0u; j < COLUMNS; j++) {
        // naga panics on a coopStore whose arguments are computed in place.
        let at = own_patch * STRIP_WIDTH;
        let sum = (*sums)[j];
        let pitch = STRIP_PITCH;
        sync_subgroup();
        coopStoreT(sum, &strip[at], pitch);
        sync_subgroup();
        var found: array<Sums, STORES>;
        @unroll for (var s = 0u; s < STORES; s++) {
            let place = store_place(s);
            found[s] = strip[place.x * STRIP_PITCH + thread / SUBGROUP * STRIP_WIDTH + place.y / LANES];
        }
        @unroll for (var s = 0u; s < STORES; s++) {
            store(tile, corner + vec2u(0u, j * FRAGMENT) + store_place(s), found[s], ahead[j * STORES + s]);
        }
    }
}

@compute @workgroup_size(TILE_THREADS)
fn main(
    invocation: Invocation,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let tile = tile_of(group_index(invocation), TILE);
    let part = part_of(tile.part);
    if part.split >= params.splits {
        return;
    }
    thread = select(invocation.thread, subgroup * SUBGROUP + lane, EXACT_SUBGROUPS);
    // Where the driver chooses smaller subgroups than SUBGROUP, the extra ones repeat a patch.
    let own_patch = subgroup % PATCHES;
    let a_patch = patch_offset(SIDE_A, patch_corner(own_patch).x);
    let b_patch = patch_offset(SIDE_B, patch_corner(own_patch).y);
    aim(cursors_at(part.batch_offsets, tile.corner, part.first_k));

    var sums: Patch;
    fetch(true);
    @if(HAS_SCALES) { stage_scales(tile, part.split); }
    stage(part.end_k - part.first_k);
    // NVIDIA's compiler copies values that are fetched in one pass of a loop and staged in the next, and
    // waits for them to do so.
    for (var k = part.first_k + DEPTH;; k += DEPTH) {
        fetch(k < part.end_k);
        multiply(&sums, a_patch, b_patch);
        if k >= part.end_k {
            break;
        }
        workgroupBarrier();
        stage(part.end_k - k);
    }

    // Each copy of the epilogue adds to the time to compile, so the rows take turns at the front.
    for (var i = 0u; i < ROWS * params.one; i++) {
        store_row(tile, &sums, own_patch, i);
        @unroll for (var later = COLUMNS; later < ROWS * COLUMNS; later++) {
            sums[later - COLUMNS] = sums[later];
        }
    }
    @if(IS_SPLIT) {
        if has_doubt { report_doubt(tile); }
    }
}

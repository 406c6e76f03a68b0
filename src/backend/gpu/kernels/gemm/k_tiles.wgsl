// How halves reach the tensor cores: in k-tiles DEPTH deep, through registers and then workgroup
// memory. A k-tile keeps its operand's orientation: its rows run along k if that is k-major, and are
// otherwise steps of k. Rows are loaded in vec8s, and stored side by side in BLOCK long ones.
// Nothing here computes with an f16, so those may hold the bits of bf16.

const TILE = vec2(TILE_M, TILE_N);
const A_FETCHES = TILE_M * DEPTH / 8u / TILE_THREADS;
const B_FETCHES = TILE_N * DEPTH / 8u / TILE_THREADS;
const A_K_TILE_VEC4S = TILE_M * DEPTH / BLOCK / 4u;
const K_TILE_VEC4S = (TILE_M + TILE_N) * DEPTH / BLOCK / 4u;
const K_TILE_PITCH = K_TILE_VEC4S + ROW_PADDING;

var<workgroup> k_tiles: array<vec4<f16>, BLOCK * K_TILE_PITCH>;
struct Fetched {
    a: array<a_Vec8, A_FETCHES>,
    b: array<b_Vec8, B_FETCHES>,
}
var<private> fetched: Fetched;
// The vec8s of A and of B that the thread fetches next.
var<private> cursors: Cursors;
var<private> a_rows: array<a_Row, A_FETCHES>;
var<private> b_rows: array<b_Row, B_FETCHES>;
var<private> thread: u32;

fn row_length(side: u32) -> u32 {
    return select(TILE[side], DEPTH, IS_K_MAJOR[side]);
}

fn k_tile_position(side: u32, row: u32, column: u32) -> u32 {
    return side * A_K_TILE_VEC4S + row % BLOCK * K_TILE_PITCH + row / BLOCK * (row_length(side) / 4u) + column / 4u;
}

// The threads side by side along a row: the greatest power of two that divides its vec8s.
fn contiguous_threads(side: u32) -> u32 {
    return 1u << firstTrailingBit(row_length(side) / 8u);
}

// The row and the column of the thread's first fetch.
fn own_coord(side: u32) -> vec2u {
    var row = thread / contiguous_threads(side);
    if contiguous_threads(side) == 4u {
        // Two such rows are stored at once, and rows four apart use different banks.
        row = (row & ~7u) | ((row & 1u) << 2u) | ((row & 6u) >> 1u);
    }
    return vec2u(row, thread % contiguous_threads(side) * 8u);
}

// The distance from there to another of its fetches. It is the same for all threads, which saves
// registers.
fn fetch_distance(side: u32, fetch: u32) -> vec2u {
    let across = row_length(side) / 8u / contiguous_threads(side);
    return vec2u(fetch / across * (TILE_THREADS / contiguous_threads(side)), fetch % across * contiguous_threads(side) * 8u);
}

// The loader's coordinates of a row and a column.
fn coordinates(side: u32, coord: vec2u) -> vec2u {
    return select(coord.yx, coord, IS_K_MAJOR[side]);
}

// Points the thread at the k-tiles with these corners.
fn seek(corners: Cursors) {
    cursors.a = a_vec8_cursor(corners.a, coordinates(SIDE_A, own_coord(SIDE_A)));
    cursors.b = b_vec8_cursor(corners.b, coordinates(SIDE_B, own_coord(SIDE_B)));
    @unroll for (var i = 0u; i < A_FETCHES; i++) { a_rows[i] = a_row(cursors.a, coordinates(SIDE_A, fetch_distance(SIDE_A, i))); }
    @unroll for (var i = 0u; i < B_FETCHES; i++) { b_rows[i] = b_row(cursors.b, coordinates(SIDE_B, fetch_distance(SIDE_B, i))); }
}

// Fetches the next k-tiles, if there are any. Past an edge the values are arbitrary: `clear` removes
// those along k, and the sums of other rows and columns are never stored.
fn fetch(has_more: bool) {
    // Without this branch, NVIDIA's compiler moves the loads down to their use.
    fetched = Fetched();
    if has_more {
        @unroll for (var i = 0u; i < A_FETCHES; i++) {
            fetched.a[i] = a_load_vec8(cursors.a, a_rows[i], coordinates(SIDE_A, fetch_distance(SIDE_A, i)));
        }
        @unroll for (var i = 0u; i < B_FETCHES; i++) {
            fetched.b[i] = b_load_vec8(cursors.b, b_rows[i], coordinates(SIDE_B, fetch_distance(SIDE_B, i)));
        }
    }
    cursors = Cursors(a_next_k_tile(cursors.a, DEPTH), b_next_k_tile(cursors.b, DEPTH));
}

fn stage_vec8(side: u32, fetch: u32, f16_bits: vec4u) {
    let own = own_coord(side);
    let distance = fetch_distance(side, fetch);
    let at = k_tile_position(side, own.x, own.y) + k_tile_position(side, distance.x, distance.y) - k_tile_position(side, 0u, 0u);
    k_tiles[at] = bitcast<vec4<f16>>(f16_bits.xy);
    k_tiles[at + 1u] = bitcast<vec4<f16>>(f16_bits.zw);
}

// Copies what was fetched to the k-tiles. Only the first `depth` steps count.
fn stage(depth: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) {
        stage_vec8(SIDE_A, i, a_halves(fetched.a[i], cursors.a, coordinates(SIDE_A, fetch_distance(SIDE_A, i))));
    }
    @unroll for (var i = 0u; i < B_FETCHES; i++) {
        stage_vec8(SIDE_B, i, b_halves(fetched.b[i], cursors.b, coordinates(SIDE_B, fetch_distance(SIDE_B, i))));
    }
    workgroupBarrier();
    if depth < DEPTH {
        clear(depth);
        workgroupBarrier();
    }
}

// Zeroes both k-tiles from step `depth` on. Its loop also keeps NVIDIA's compiler from unrolling the
// caller's into too many registers.
fn clear(depth: u32) {
    for (var index = thread; index < BLOCK * K_TILE_VEC4S; index += params.one * TILE_THREADS) {
        let row = index / K_TILE_VEC4S;
        let vector = index % K_TILE_VEC4S;
        let is_b = vector >= A_K_TILE_VEC4S;
        let column = 4u * select(vector, vector - A_K_TILE_VEC4S, is_b);
        let down_rows = select(column / TILE_M, column / TILE_N, is_b) * BLOCK + row;
        let along_row = column % DEPTH + vec4u(0u, 1u, 2u, 3u);
        let steps = select(vec4u(down_rows), along_row, select(a_is_k_major, b_is_k_major, is_b));
        let at = row * K_TILE_PITCH + vector;
        k_tiles[at] = select(vec4<f16>(), k_tiles[at], steps < vec4u(depth));
    }
}

// Where a warp tile's first fragment is in a k-tile, counted from that of the first warp tile. Its sides
// are multiples of BLOCK.
fn warp_tile_offset(side: u32, first_outer: u32) -> u32 {
    return first_outer / BLOCK * select(BLOCK, DEPTH, IS_K_MAJOR[side]) / 4u;
}

fn fragment_of_a(offset: u32, i: u32, step: u32) -> FragmentA {
    @if(a_is_k_major) {
        return coopLoadT<FragmentA>(&k_tiles[offset + k_tile_position(SIDE_A, i * FRAGMENT_M, step * FRAGMENT_K)], K_TILE_PITCH);
    } @else {
        return coopLoad<FragmentA>(&k_tiles[offset + k_tile_position(SIDE_A, step * FRAGMENT_K, i * FRAGMENT_M)], K_TILE_PITCH);
    }
}

fn fragment_of_b(offset: u32, j: u32, step: u32) -> FragmentB {
    @if(b_is_k_major) {
        return coopLoad<FragmentB>(&k_tiles[offset + k_tile_position(SIDE_B, j * FRAGMENT_N, step * FRAGMENT_K)], K_TILE_PITCH);
    } @else {
        return coopLoadT<FragmentB>(&k_tiles[offset + k_tile_position(SIDE_B, step * FRAGMENT_K, j * FRAGMENT_N)], K_TILE_PITCH);
    }
}

// How f16 operands reach the tensor cores: in slabs DEPTH deep, through registers and then workgroup
// memory. A slab keeps its operand's orientation: if a_is_k_major its rows are lines, else steps of k.
// Rows are made of aligned octets of halves.

const TILE = vec2(TILE_M, TILE_N);
const A_FETCHES = TILE_M * DEPTH / 8u / TILE_THREADS;
const B_FETCHES = TILE_N * DEPTH / 8u / TILE_THREADS;
const A_SLAB_QUADS = TILE_M * DEPTH / FRAGMENT / 4u;
const SLAB_QUADS = (TILE_M + TILE_N) * DEPTH / FRAGMENT / 4u;
const SLAB_PITCH = SLAB_QUADS + ROW_PADDING;

var<workgroup> slabs: array<vec4<f16>, FRAGMENT * SLAB_PITCH>;
alias Fetched = array<vec4u, A_FETCHES + B_FETCHES>;
var<private> fetched: Fetched;
// The octets of A and of B that the thread fetches next.
var<private> cursors: Cursors;
var<private> thread: u32;

fn row_length(side: u32) -> u32 {
    return select(TILE[side], DEPTH, IS_K_MAJOR[side]);
}

fn slab_position(side: u32, row: u32, column: u32) -> u32 {
    return side * A_SLAB_QUADS + row % FRAGMENT * SLAB_PITCH + row / FRAGMENT * (row_length(side) / 4u) + column / 4u;
}

// The threads side by side along a row: the greatest power of two that divides its octets.
fn abreast(side: u32) -> u32 {
    return 1u << firstTrailingBit(row_length(side) / 8u);
}

// The row and the column of the thread's first fetch.
fn own_place(side: u32) -> vec2u {
    var row = thread / abreast(side);
    if abreast(side) == 4u {
        // Two such rows are stored at once, and rows four apart use different banks.
        row = (row & ~7u) | ((row & 1u) << 2u) | ((row & 6u) >> 1u);
    }
    return vec2u(row, thread % abreast(side) * 8u);
}

// From there to another of its fetches. All threads share it, which spares them registers.
fn fetch_distance(side: u32, fetch: u32) -> vec2u {
    let across = row_length(side) / 8u / abreast(side);
    return vec2u(fetch / across * (TILE_THREADS / abreast(side)), fetch % across * abreast(side) * 8u);
}

// The loader's coordinates of a row and a column.
fn coordinates(side: u32, place: vec2u) -> vec2u {
    return select(place.yx, place, IS_K_MAJOR[side]);
}

// Points the thread at the slabs with these corners.
fn aim(corners: Cursors) {
    cursors.a = a_vec8_cursor(corners.a, coordinates(SIDE_A, own_place(SIDE_A)));
    cursors.b = b_vec8_cursor(corners.b, coordinates(SIDE_B, own_place(SIDE_B)));
}

// Fetches the next slabs, if there are any. Past an edge the values are arbitrary: `clear` removes
// those along k, and the sums of other rows and columns are never stored.
fn fetch(has_more: bool) {
    // Without this branch, NVIDIA's compiler moves the loads down to their use.
    fetched = Fetched();
    if has_more {
        @unroll for (var i = 0u; i < A_FETCHES; i++) {
            fetched[i] = a_load_vec8(cursors.a, coordinates(SIDE_A, fetch_distance(SIDE_A, i)));
        }
        @unroll for (var i = 0u; i < B_FETCHES; i++) {
            fetched[A_FETCHES + i] = b_load_vec8(cursors.b, coordinates(SIDE_B, fetch_distance(SIDE_B, i)));
        }
    }
    cursors = Cursors(a_next_k_tile(cursors.a, DEPTH), b_next_k_tile(cursors.b, DEPTH));
}

fn stage_octet(side: u32, fetch: u32) {
    let own = own_place(side);
    let distance = fetch_distance(side, fetch);
    let at = slab_position(side, own.x, own.y) + slab_position(side, distance.x, distance.y) - slab_position(side, 0u, 0u);
    let halves = fetched[side * A_FETCHES + fetch];
    slabs[at] = bitcast<vec4<f16>>(halves.xy);
    slabs[at + 1u] = bitcast<vec4<f16>>(halves.zw);
}

// Makes what was fetched the slabs, of which up to `depth` steps count.
fn stage(depth: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) { stage_octet(SIDE_A, i); }
    @unroll for (var i = 0u; i < B_FETCHES; i++) { stage_octet(SIDE_B, i); }
    workgroupBarrier();
    if depth < DEPTH {
        clear(depth);
        workgroupBarrier();
    }
}

// Zeroes both slabs from step `depth` on. Its loop also keeps NVIDIA's compiler from unrolling the
// caller's into too many registers.
fn clear(depth: u32) {
    for (var index = thread; index < FRAGMENT * SLAB_QUADS; index += params.one * TILE_THREADS) {
        let row = index / SLAB_QUADS;
        let quad = index % SLAB_QUADS;
        let is_b = quad >= A_SLAB_QUADS;
        let column = 4u * select(quad, quad - A_SLAB_QUADS, is_b);
        let down_rows = select(column / TILE_M, column / TILE_N, is_b) * FRAGMENT + row;
        let along_row = column % DEPTH + vec4u(0u, 1u, 2u, 3u);
        let steps = select(vec4u(down_rows), along_row, select(a_is_k_major, b_is_k_major, is_b));
        let at = row * SLAB_PITCH + quad;
        slabs[at] = select(vec4<f16>(), slabs[at], steps < vec4u(depth));
    }
}

// Where a patch's first fragment is in a slab, counted from that of the first patch.
fn patch_offset(side: u32, first_line: u32) -> u32 {
    return first_line / FRAGMENT * select(FRAGMENT, DEPTH, IS_K_MAJOR[side]) / 4u;
}

fn fragment_of_a(offset: u32, i: u32, step: u32) -> FragmentA {
    @if(a_is_k_major) {
        return coopLoadT<FragmentA>(&slabs[offset + slab_position(SIDE_A, i * FRAGMENT, step * FRAGMENT)], SLAB_PITCH);
    } @else {
        return coopLoad<FragmentA>(&slabs[offset + slab_position(SIDE_A, step * FRAGMENT, i * FRAGMENT)], SLAB_PITCH);
    }
}

fn fragment_of_b(offset: u32, j: u32, step: u32) -> FragmentB {
    @if(b_is_k_major) {
        return coopLoad<FragmentB>(&slabs[offset + slab_position(SIDE_B, j * FRAGMENT, step * FRAGMENT)], SLAB_PITCH);
    } @else {
        return coopLoadT<FragmentB>(&slabs[offset + slab_position(SIDE_B, step * FRAGMENT, j * FRAGMENT)], SLAB_PITCH);
    }
}

// How f16 operands reach the tensor cores: in slabs DEPTH deep, through registers and then workgroup
// memory. A slab keeps its operand's orientation: if A_ALONG_K its rows are lines, else steps of k.
// Rows are made of aligned octets of halves.

const TILE = vec2(TILE_M, TILE_N);
const ALONG_K = vec2(A_ALONG_K, B_ALONG_K);
const A_FETCHES = TILE_M * DEPTH / 8u / TILE_THREADS;
const B_FETCHES = TILE_N * DEPTH / 8u / TILE_THREADS;
const A_SLAB_QUADS = TILE_M * DEPTH / FRAGMENT / 4u;
const SLAB_QUADS = (TILE_M + TILE_N) * DEPTH / FRAGMENT / 4u;
const SLAB_PITCH = SLAB_QUADS + ROW_PADDING;

@group(0) @binding(1) var<storage, read> a: array<vec4u>;
@group(0) @binding(2) var<storage, read> b: array<vec4u>;

var<workgroup> slabs: array<vec4<f16>, FRAGMENT * SLAB_PITCH>;
alias Fetched = array<vec4u, A_FETCHES + B_FETCHES>;
var<private> fetched: Fetched;
// The octets of A and of B that the thread fetches next.
var<private> cursors: vec2u;
var<private> thread: u32;

fn row_length(side: u32) -> u32 {
    return select(TILE[side], DEPTH, ALONG_K[side]);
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

fn octets_to(side: u32, place: vec2u) -> u32 {
    let operand = params.operands[side];
    return place.x * (select(operand.k_stride, operand.line_stride, ALONG_K[side]) / 8u) + place.y / 8u;
}

// Points the thread at the slabs that start at these elements.
fn aim(starts: vec2u) {
    @unroll for (var side = 0u; side < 2u; side++) {
        cursors[side] = starts[side] / 8u + octets_to(side, own_place(side));
    }
}

// Past an edge this is some other octet: `clear` removes those along k, and the sums of other lines
// are never stored.
fn address(side: u32, fetch: u32) -> u32 {
    return min(cursors[side] + octets_to(side, fetch_distance(side, fetch)), params.operands[side].last / 8u);
}

// Fetches the next slabs, if there are any.
fn fetch(has_more: bool) {
    // Without this branch, NVIDIA's compiler moves the loads down to their use.
    fetched = Fetched();
    if has_more {
        @unroll for (var i = 0u; i < A_FETCHES; i++) { fetched[i] = a[address(SIDE_A, i)]; }
        @unroll for (var i = 0u; i < B_FETCHES; i++) { fetched[A_FETCHES + i] = b[address(SIDE_B, i)]; }
    }
    cursors += vec2u(params.operands[SIDE_A].k_stride, params.operands[SIDE_B].k_stride) * (DEPTH / 8u);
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
        let steps = select(vec4u(down_rows), along_row, select(A_ALONG_K, B_ALONG_K, is_b));
        let at = row * SLAB_PITCH + quad;
        slabs[at] = select(vec4<f16>(), slabs[at], steps < vec4u(depth));
    }
}

// Where a patch's first fragment is in a slab, counted from that of the first patch.
fn patch_offset(side: u32, first_line: u32) -> u32 {
    return first_line / FRAGMENT * select(FRAGMENT, DEPTH, ALONG_K[side]) / 4u;
}

fn fragment_of_a(offset: u32, i: u32, step: u32) -> FragmentA {
    @if(A_ALONG_K) {
        return coopLoadT<FragmentA>(&slabs[offset + slab_position(SIDE_A, i * FRAGMENT, step * FRAGMENT)], SLAB_PITCH);
    } @else {
        return coopLoad<FragmentA>(&slabs[offset + slab_position(SIDE_A, step * FRAGMENT, i * FRAGMENT)], SLAB_PITCH);
    }
}

fn fragment_of_b(offset: u32, j: u32, step: u32) -> FragmentB {
    @if(B_ALONG_K) {
        return coopLoad<FragmentB>(&slabs[offset + slab_position(SIDE_B, j * FRAGMENT, step * FRAGMENT)], SLAB_PITCH);
    } @else {
        return coopLoadT<FragmentB>(&slabs[offset + slab_position(SIDE_B, step * FRAGMENT, j * FRAGMENT)], SLAB_PITCH);
    }
}

// Matmul on tensor cores, from operands that `matmul_pack.wgsl` prepared: they are padded to whole
// tiles and slabs, so only the stores meet edges. Positions in them count octets of 8 halves.
//
// A workgroup owns TILE_M × TILE_N of C, and a subgroup a patch of ROWS × COLUMNS fragments with
// sides FRAGMENT. The next slab is fetched into registers while this one is multiplied.
enable f16;
enable wgpu_cooperative_matrix;
// naga cannot tell that a whole workgroup leaves early or stays.
diagnostic(off, derivative_uniformity);

@if(LARGE_FRAGMENTS) {
    alias FragmentA = coop_mat16x16<f16, A>;
    alias FragmentB = coop_mat16x16<f16, B>;
    alias FragmentC = coop_mat16x16<f32, C>;
} @else {
    alias FragmentA = coop_mat8x8<f16, A>;
    alias FragmentB = coop_mat8x8<f16, B>;
    alias FragmentC = coop_mat8x8<f32, C>;
}

const PATCH_M = ROWS * FRAGMENT;
const PATCH_N = COLUMNS * FRAGMENT;
const PATCHES_DOWN = TILE_M / PATCH_M;
const PATCHES_ACROSS = TILE_N / PATCH_N;
const TILE_THREADS = PATCHES_DOWN * PATCHES_ACROSS * SUBGROUP;
const OCTETS = DEPTH / 8u;
const A_FETCHES = TILE_M * OCTETS / TILE_THREADS;
const B_FETCHES = TILE_N * OCTETS / TILE_THREADS;
// On NVIDIA this kernel slows by over a third once its workgroup memory passes about 24 KiB. So the
// slabs need few paddings against bank conflicts: they have one padded row for each line of a
// fragment, with the fragments of A and of B side by side.
const FRAGMENT_QUADS = DEPTH / 4u;
const PITCH = (TILE_M + TILE_N) / FRAGMENT * FRAGMENT_QUADS + 2u;
// Fragments cannot be indexed, so the sums leave through a strip that holds one from each patch.
const STRIP_QUADS = PATCHES_ACROSS * FRAGMENT / 4u;
const STRIP_PITCH = STRIP_QUADS + 2u;
const STRIP_ROWS = PATCHES_DOWN * FRAGMENT;

@group(0) @binding(1) var<storage, read> a: array<vec4u>;
@group(0) @binding(2) var<storage, read> b: array<vec4u>;

var<workgroup> slabs: array<vec4<f16>, FRAGMENT * PITCH>;
var<workgroup> strip: array<vec4f, STRIP_ROWS * STRIP_PITCH>;
// Of the tile's rows, then of its columns.
var<workgroup> exponents: array<i32, TILE_M + TILE_N>;
var<private> fetched_a: array<vec4u, A_FETCHES>;
var<private> fetched_b: array<vec4u, B_FETCHES>;

fn k_strides() -> vec2u {
    return vec2u(params.operands[SIDE_A].k_stride, params.operands[SIDE_B].k_stride);
}

fn fetch(corners: vec2u, thread: u32, octet: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        fetched_a[i] = a[corners.x + (octet + at / TILE_M) * k_strides().x + at % TILE_M];
    }
    @unroll for (var i = 0u; i < B_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        fetched_b[i] = b[corners.y + (octet + at / TILE_N) * k_strides().y + at % TILE_N];
    }
}

// Lines count from the first of A, and go on into B.
fn slab_position(line: u32, k: u32) -> u32 {
    return line % FRAGMENT * PITCH + line / FRAGMENT * FRAGMENT_QUADS + k / 4u;
}

fn stage_octet(line: u32, octet: u32, halves: vec4u) {
    let at = slab_position(line, 8u * octet);
    slabs[at] = bitcast<vec4<f16>>(halves.xy);
    slabs[at + 1u] = bitcast<vec4<f16>>(halves.zw);
}

fn stage(thread: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        stage_octet(at % TILE_M, at / TILE_M, fetched_a[i]);
    }
    @unroll for (var i = 0u; i < B_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        stage_octet(TILE_M + at % TILE_N, at / TILE_N, fetched_b[i]);
    }
}

fn stage_exponents(corners: vec2u, thread: u32, split: u32) {
    let first = corners + (params.k / 8u + split) * k_strides();
    for (var line = thread; line < TILE_M; line += TILE_THREADS) {
        exponents[line] = bitcast<i32>(a[first.x + line].x);
    }
    for (var line = thread; line < TILE_N; line += TILE_THREADS) {
        exponents[TILE_M + line] = bitcast<i32>(b[first.y + line].x);
    }
}

// Undoes the scaling of a strip and stores it. `origin` is its place within each patch.
fn store_strip(tile: Tile, thread: u32, origin: vec2u) {
    let quad = thread % STRIP_QUADS;
    let column = 4u * quad / FRAGMENT * PATCH_N + origin.y + 4u * quad % FRAGMENT;
    for (var line = thread / STRIP_QUADS; line < STRIP_ROWS; line += TILE_THREADS / STRIP_QUADS) {
        let row = line / FRAGMENT * PATCH_M + origin.x + line % FRAGMENT;
        var sums = strip[line * STRIP_PITCH + quad];
        @unroll for (var i = 0u; i < 4u; i++) {
            // In two steps, since this power can be out of range when the result is not.
            let exponent = exponents[row] + exponents[TILE_M + column + i];
            let half = exponent >> 1u;
            sums[i] = sums[i] * power_of_two(half) * power_of_two(exponent - half);
        }
        store_quad(tile.part, tile.corner.x + row, tile.corner.y + column, sums, Ahead());
    }
}

@compute @workgroup_size(TILE_THREADS)
fn main(invocation: Invocation, @builtin(subgroup_id) subgroup: u32) {
    let tile = tile_of(group_index(invocation), vec2u(TILE_M, TILE_N));
    let part = part_of(tile.part);
    if part.split >= params.splits {
        return;
    }
    let thread = invocation.thread;
    let corners = part.bases + tile.corner;
    // Where the driver chooses smaller subgroups than SUBGROUP, the extra ones repeat a patch.
    let down = subgroup / PATCHES_ACROSS % PATCHES_DOWN;
    let across = subgroup % PATCHES_ACROSS;
    let a_patch = slab_position(down * PATCH_M, 0u);
    let b_patch = slab_position(TILE_M + across * PATCH_N, 0u);

    var sums: array<FragmentC, ROWS * COLUMNS>;
    fetch(corners, thread, part.first_k / 8u);
    stage_exponents(corners, thread, part.split);
    for (var k = part.first_k; k < part.end_k; k += DEPTH) {
        workgroupBarrier();
        stage(thread);
        workgroupBarrier();
        // Without a branch here, NVIDIA's compiler moves the loads down to their use.
        if k + DEPTH < part.end_k {
            fetch(corners, thread, (k + DEPTH) / 8u);
        }
        @unroll for (var step = 0u; step < DEPTH / FRAGMENT; step++) {
            var columns: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                let at = b_patch + slab_position(j * FRAGMENT, step * FRAGMENT);
                columns[j] = coopLoad<FragmentB>(&slabs[at], PITCH);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let at = a_patch + slab_position(i * FRAGMENT, step * FRAGMENT);
                let rows = coopLoadT<FragmentA>(&slabs[at], PITCH);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    sums[i * COLUMNS + j] = coopMultiplyAdd(rows, columns[j], sums[i * COLUMNS + j]);
                }
            }
        }
    }

    @unroll for (var i = 0u; i < ROWS; i++) {
        @unroll for (var j = 0u; j < COLUMNS; j++) {
            // naga panics on a coopStore whose arguments are computed in place.
            let at = down * FRAGMENT * STRIP_PITCH + across * FRAGMENT / 4u;
            let sum = sums[i * COLUMNS + j];
            let pitch = STRIP_PITCH;
            workgroupBarrier();
            coopStoreT(sum, &strip[at], pitch);
            workgroupBarrier();
            store_strip(tile, thread, vec2u(i, j) * FRAGMENT);
        }
    }
}

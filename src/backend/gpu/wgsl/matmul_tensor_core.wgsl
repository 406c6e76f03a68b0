// Matmul on tensor cores, from operands that `matmul_pack.wgsl` prepared: they are padded to whole
// tiles and slabs, so only the stores meet edges. Positions in them count octets of 8 halves.
//
// A workgroup owns TILE_M × TILE_N of C, and a subgroup a patch of ROWS × COLUMNS fragments with
// sides FRAGMENT. The next slab is fetched into registers while this one is multiplied.
enable f16;
enable wgpu_cooperative_matrix;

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
// Pitches are padded against bank conflicts.
const PITCH = OCTETS + 1u;
const B_SLAB = TILE_M * PITCH;
// The sums leave through the same memory, one row of fragments from each patch at a time.
const TILE_QUADS = TILE_N / 4u;
const SUMS_PITCH = TILE_QUADS + 2u;
const STRIP_ROWS = PATCHES_DOWN * FRAGMENT;

@group(0) @binding(1) var<storage, read> a: array<vec4u>;
@group(0) @binding(2) var<storage, read> b: array<vec4u>;

var<workgroup> staged: array<vec4u, max((TILE_M + TILE_N) * PITCH, STRIP_ROWS * SUMS_PITCH)>;
var<private> fetched_a: array<vec4u, A_FETCHES>;
var<private> fetched_b: array<vec4u, B_FETCHES>;

fn fetch(corners: vec2u, thread: u32, octet: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        fetched_a[i] = a[corners.x + (octet + at / TILE_M) * params.operands[SIDE_A].k_stride + at % TILE_M];
    }
    @unroll for (var i = 0u; i < B_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        fetched_b[i] = b[corners.y + (octet + at / TILE_N) * params.operands[SIDE_B].k_stride + at % TILE_N];
    }
}

fn stage(thread: u32) {
    @unroll for (var i = 0u; i < A_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        staged[at % TILE_M * PITCH + at / TILE_M] = fetched_a[i];
    }
    @unroll for (var i = 0u; i < B_FETCHES; i++) {
        let at = thread + i * TILE_THREADS;
        staged[B_SLAB + at % TILE_N * PITCH + at / TILE_N] = fetched_b[i];
    }
}

// In two steps, since the sum of the exponents can be out of range when the result is not.
fn unscaled(sums: vec4f, exponents: vec4i) -> vec4f {
    var result: vec4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        let half = exponents[i] >> 1u;
        result[i] = sums[i] * power_of_two(half) * power_of_two(exponents[i] - half);
    }
    return result;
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

    var sums: array<FragmentC, ROWS * COLUMNS>;
    fetch(corners, thread, part.first_k / 8u);
    for (var k = part.first_k; k < part.end_k; k += DEPTH) {
        workgroupBarrier();
        stage(thread);
        workgroupBarrier();
        fetch(corners, thread, min(k + DEPTH, part.end_k - DEPTH) / 8u);
        @unroll for (var step = 0u; step < DEPTH / FRAGMENT; step++) {
            const OCTET = step * FRAGMENT / 8u;
            var columns: array<FragmentB, COLUMNS>;
            @unroll for (var j = 0u; j < COLUMNS; j++) {
                let at = B_SLAB + (across * PATCH_N + j * FRAGMENT) * PITCH + OCTET;
                columns[j] = coopLoad<FragmentB>(&staged[at], PITCH);
            }
            @unroll for (var i = 0u; i < ROWS; i++) {
                let at = (down * PATCH_M + i * FRAGMENT) * PITCH + OCTET;
                let rows = coopLoadT<FragmentA>(&staged[at], PITCH);
                @unroll for (var j = 0u; j < COLUMNS; j++) {
                    sums[i * COLUMNS + j] = coopMultiplyAdd(rows, columns[j], sums[i * COLUMNS + j]);
                }
            }
        }
    }

    let k_strides = vec2u(params.operands[SIDE_A].k_stride, params.operands[SIDE_B].k_stride);
    let exponents = corners + (params.k / 8u + part.split) * k_strides;
    @unroll for (var i = 0u; i < ROWS; i++) {
        workgroupBarrier();
        @unroll for (var j = 0u; j < COLUMNS; j++) {
            // naga panics on a coopStore whose arguments are computed in place.
            let at = down * FRAGMENT * SUMS_PITCH + (across * PATCH_N + j * FRAGMENT) / 4u;
            let sum = sums[i * COLUMNS + j];
            let pitch = SUMS_PITCH;
            coopStoreT(sum, &staged[at], pitch);
        }
        workgroupBarrier();
        let column = thread % TILE_QUADS * 4u;
        let at = exponents.y + column;
        let of_columns = bitcast<vec4i>(vec4u(b[at].x, b[at + 1u].x, b[at + 2u].x, b[at + 3u].x));
        for (var strip_row = thread / TILE_QUADS; strip_row < STRIP_ROWS; strip_row += TILE_THREADS / TILE_QUADS) {
            let row = strip_row / FRAGMENT * PATCH_M + i * FRAGMENT + strip_row % FRAGMENT;
            let scaled = bitcast<vec4f>(staged[strip_row * SUMS_PITCH + column / 4u]);
            let quad = unscaled(scaled, of_columns + bitcast<i32>(a[exponents.x + row].x));
            store_quad(tile.part, tile.corner.x + row, tile.corner.y + column, quad);
        }
    }
}

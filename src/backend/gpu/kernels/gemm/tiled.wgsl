// Matmul in plain f32. A workgroup owns TILE × TILE of C, and a thread VEC4S × VEC4S blocks of 4 × 4
// sums in registers. The operands pass through workgroup memory in k-tiles DEPTH deep; the next k-tile
// is fetched while this one is multiplied, UNROLL steps a pass.
//
// A and B are loaded in 4 × 4 blocks. Those of a k-major operand are transposed.
//
// If IS_FALLBACK, the split route has run, and only the tiles in its fallback mask are computed.

const TILE_VEC4S = TILE / 4u;
const DEPTH_VEC4S = DEPTH / 4u;
const SIDE_THREADS = TILE_VEC4S / VEC4S;
const TILE_THREADS = SIDE_THREADS * SIDE_THREADS;
// Columns between the blocks of a thread.
const VEC4_PITCH = 4u * SIDE_THREADS;
const FETCHES = TILE_VEC4S * DEPTH_VEC4S / TILE_THREADS;
// Four steps of k in a k-tile. The padding spreads the stores of transposed blocks over the banks.
const LAYER = 4u * TILE_VEC4S + 8u / DEPTH_VEC4S;
const K_TILE = DEPTH_VEC4S * LAYER;

@if(IS_FALLBACK) {
    @group(0) @binding(FIRST_ROUTE_BINDING) var<storage, read> fallback_mask: array<u32>;
}

// A's k-tile, then B's. Each vector holds four rows of A, or columns of B, at one k.
var<workgroup> k_tiles: array<vec4f, 2u * K_TILE>;
var<private> fetched: array<mat4x4f, 2u * FETCHES>;
var<private> sums: array<array<vec4f, VEC4S>, 4u * VEC4S>;

// A block's coordinates, in vec4s. Neighbouring threads follow the operand's memory.
fn block_of(index: u32, is_k_major: bool) -> vec2u {
    if is_k_major {
        return vec2u(index / DEPTH_VEC4S, index % DEPTH_VEC4S);
    }
    return vec2u(index % TILE_VEC4S, index / TILE_VEC4S);
}

// Past an edge the values are arbitrary: `clear` removes those along k, and the sums of other rows and
// columns are never stored.
fn fetch(corners: Cursors, thread: u32, k: u32) {
    @unroll for (var side = 0u; side < 2u; side++) {
        @unroll for (var i = 0u; i < FETCHES; i++) {
            let block = block_of(thread + i * TILE_THREADS, IS_K_MAJOR[side]);
            let first = advance(side, advance(side, corners, 4u * block), vec2u(0u, k));
            @unroll for (var j = 0u; j < 4u; j++) {
                let down_block = select(vec2u(0u, j), vec2u(j, 0u), IS_K_MAJOR[side]);
                fetched[side * FETCHES + i][j] = load_vec4(side, advance(side, first, down_block));
            }
        }
    }
}

fn stage(thread: u32) {
    @unroll for (var side = 0u; side < 2u; side++) {
        @unroll for (var i = 0u; i < FETCHES; i++) {
            let block = block_of(thread + i * TILE_THREADS, IS_K_MAJOR[side]);
            var values = fetched[side * FETCHES + i];
            if IS_K_MAJOR[side] {
                values = transpose(values);
            }
            let first = side * K_TILE + block.y * LAYER + block.x;
            @unroll for (var j = 0u; j < 4u; j++) {
                k_tiles[first + j * TILE_VEC4S] = values[j];
            }
        }
    }
}

// Zeroes both k-tiles from step `depth` on.
fn clear(thread: u32, depth: u32) {
    let first = depth * TILE_VEC4S + thread;
    for (var index = first; index < DEPTH * TILE_VEC4S; index += TILE_THREADS) {
        let at = k_tile_position(index / TILE_VEC4S) + index % TILE_VEC4S;
        k_tiles[at] = vec4f();
        k_tiles[K_TILE + at] = vec4f();
    }
}

fn k_tile_position(step: u32) -> u32 {
    return step / 4u * LAYER + step % 4u * TILE_VEC4S;
}

// Adds the outer product of the thread's rows and columns at one step of the k-tiles.
fn multiply(step: u32, down: u32, across: u32) {
    let at = k_tile_position(step);
    var columns: array<vec4f, VEC4S>;
    @unroll for (var j = 0u; j < VEC4S; j++) {
        columns[j] = k_tiles[K_TILE + at + j * SIDE_THREADS + across];
    }
    @unroll for (var i = 0u; i < VEC4S; i++) {
        let rows = k_tiles[at + i * SIDE_THREADS + down];
        @unroll for (var r = 0u; r < 4u; r++) {
            @unroll for (var j = 0u; j < VEC4S; j++) {
                sums[4u * i + r][j] = fma(vec4f(rows[r]), columns[j], sums[4u * i + r][j]);
            }
        }
    }
}

// What the epilogue reads for a vec4, or for the nearest one inside C. Several are fetched at once,
// since there are too few threads to hide the latency of one after another.
fn prefetch_vec4(part: u32, row: u32, column: u32) -> Prefetched {
    let inside = min(vec2u(row, column), vec2u(params.m - 1u, params.n - 4u));
    return prefetch(position_in_c(part, inside.x, inside.y), inside.y);
}

// Runs the epilogue on what lies inside C of four sums from `column` on.
fn store_vec4(part: u32, row: u32, column: u32, sums: vec4f, prefetched: Prefetched) {
    if row >= params.m || column >= params.n {
        return;
    }
    let position = position_in_c(part, row, column);
    @if(C_VEC4S) {
        run_epilogue(position, column, sums, prefetched);
    } @else {
        // Not unrolled, since callers are: each copy of the epilogue adds to the time to compile.
        for (var i = 0u; i < min(4u, params.n - column); i++) {
            run_epilogue(position + i, column + i, lane_of(sums, i), prefetched);
        }
    }
}

@compute @workgroup_size(TILE_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(workgroup_index(grid), vec2u(TILE));
    let part = part_of(tile.part);
    if part.split >= params.splits {
        return;
    }
    @if(IS_FALLBACK) {
        if fallback_mask[fallback_index(tile.part, tile.corner)] == 0u {
            return;
        }
    }
    let down = thread / SIDE_THREADS;
    let across = thread % SIDE_THREADS;
    let corners = cursors_at(part.batch_offsets, tile.corner, 0u);

    fetch(corners, thread, part.first_k);
    for (var k = part.first_k; k < part.end_k; k += DEPTH) {
        workgroupBarrier();
        stage(thread);
        workgroupBarrier();
        if part.end_k - k < DEPTH {
            clear(thread, part.end_k - k);
            workgroupBarrier();
        }
        fetch(corners, thread, k + DEPTH);
        for (var first = 0u; first < DEPTH; first += UNROLL) {
            @unroll for (var i = 0u; i < UNROLL; i++) {
                multiply(first + i, down, across);
            }
        }
    }

    @unroll for (var i = 0u; i < VEC4S; i++) {
        let row = tile.corner.x + 4u * (i * SIDE_THREADS + down);
        let column = tile.corner.y + 4u * across;
        var prefetched: array<array<Prefetched, VEC4S>, 4>;
        @if(PREFETCHES) {
            // Without a branch here, NVIDIA's compiler moves the loads down to their use.
            if params.m > 0u {
                @unroll for (var r = 0u; r < 4u; r++) {
                    @unroll for (var j = 0u; j < VEC4S; j++) {
                        prefetched[r][j] = prefetch_vec4(tile.part, row + r, column + j * VEC4_PITCH);
                    }
                }
            }
        }
        @unroll for (var r = 0u; r < 4u; r++) {
            @unroll for (var j = 0u; j < VEC4S; j++) {
                let values = sums[4u * i + r][j];
                store_vec4(tile.part, row + r, column + j * VEC4_PITCH, values, prefetched[r][j]);
            }
        }
    }
}

// Matmul in plain f32. A workgroup owns TILE × TILE of C, and a thread VEC4S × VEC4S blocks of 4 × 4
// sums in registers. The operands pass through workgroup memory in k-tiles DEPTH deep; the next k-tile
// is fetched while this one is multiplied, UNROLL steps a pass.
//
// A and B are loaded in 4 × 4 blocks. Those of a k-major operand are transposed.
//
// A workgroup has SLICES sets of such threads. They take the k-tiles in turn, and add up their sums at the end.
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
    // Those of the workgroup's tiles that are marked, in any order.
    var<workgroup> marked: array<u32, TILE_THREADS>;
    var<workgroup> found: atomic<u32>;
    var<workgroup> marked_count: u32;
}

// For each slice, A's k-tile and then B's. Each vector holds four rows of A, or columns of B, at one k.
var<workgroup> k_tiles: array<vec4f, SLICES * 2u * K_TILE>;
var<private> slice: u32;
var<private> fetched: array<mat4x4f, 2u * FETCHES>;
alias ThreadSums = array<array<vec4f, VEC4S>, 4u * VEC4S>;
var<private> sums: ThreadSums;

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
            let first = (2u * slice + side) * K_TILE + block.y * LAYER + block.x;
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
    return 2u * slice * K_TILE + step / 4u * LAYER + step % 4u * TILE_VEC4S;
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

fn multiply_tile(tile: Tile, part: Part, thread: u32) {
    let corners = cursors_at(part.batch_offsets, tile.corner, slice * DEPTH);
    sums = ThreadSums();
    fetch(corners, thread, part.first_k);
    for (var k = part.first_k; k < part.end_k; k += SLICES * DEPTH) {
        workgroupBarrier();
        stage(thread);
        workgroupBarrier();
        if part.end_k - k < SLICES * DEPTH {
            clear(thread, max(part.end_k - k, slice * DEPTH) - slice * DEPTH);
            workgroupBarrier();
        }
        fetch(corners, thread, k + SLICES * DEPTH);
        for (var first = 0u; first < DEPTH; first += UNROLL) {
            @unroll for (var i = 0u; i < UNROLL; i++) {
                multiply(first + i, thread / SIDE_THREADS, thread % SIDE_THREADS);
            }
        }
    }
}

@if(IS_SLICED) {
    // Each slice adds up and stores some rows of the one block that a thread has.
    fn store_tile(tile: Tile, thread: u32) {
        workgroupBarrier();
        @unroll for (var r = 0u; r < 4u; r++) { k_tiles[(4u * slice + r) * TILE_THREADS + thread] = sums[r][0]; }
        workgroupBarrier();
        @unroll for (var i = 0u; i < 4u / SLICES; i++) {
            let r = slice + i * SLICES;
            let at = tile.corner + vec2u(4u * (thread / SIDE_THREADS) + r, 4u * (thread % SIDE_THREADS));
            var total = vec4f();
            @unroll for (var other = 0u; other < SLICES; other++) { total += k_tiles[(4u * other + r) * TILE_THREADS + thread]; }
            store_vec4(tile.part, at.x, at.y, total, prefetch_vec4(tile.part, at.x, at.y));
        }
    }
} @else {
    fn store_tile(tile: Tile, thread: u32) {
        let down = thread / SIDE_THREADS;
        let across = thread % SIDE_THREADS;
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
}

fn compute_tile(index: u32, thread: u32) {
    let tile = tile_of(index, vec2u(TILE));
    multiply_tile(tile, part_of(tile.part), thread);
    store_tile(tile, thread);
}

@compute @workgroup_size(SLICES * TILE_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    if workgroup_index(grid) >= params.workgroups {
        return;
    }
    slice = select(0u, local_index / TILE_THREADS, IS_SLICED);
    let thread = local_index - slice * TILE_THREADS;
    @if(IS_FALLBACK) {
        if local_index == 0u { atomicStore(&found, 0u); }
        workgroupBarrier();
        let index = workgroup_index(grid) + thread * params.workgroups;
        let tile = tile_of(index, vec2u(TILE));
        if slice == 0u && tile.part < params.splits * params.matrices && fallback_mask[fallback_index(tile.part, tile.corner)] != 0u {
            marked[atomicAdd(&found, 1u)] = index;
        }
        workgroupBarrier();
        if local_index == 0u { marked_count = atomicLoad(&found); }
        let count = workgroupUniformLoad(&marked_count);
        for (var i = 0u; i < count; i++) { compute_tile(workgroupUniformLoad(&marked[i]), thread); }
    } @else {
        compute_tile(workgroup_index(grid), thread);
    }
}

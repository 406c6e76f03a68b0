// Matmul in plain f32. A workgroup owns a TILE × TILE square of C, and a thread QUADS × QUADS
// blocks of 4 × 4 sums in registers. The operands pass through workgroup memory in
// slabs DEPTH deep; the next slab is fetched while this one is multiplied, UNROLL steps a pass.
//
// A and B are loaded in 4 × 4 blocks. Those of a k-major operand are transposed.
//
// IS_FALLBACK says that the split route has run, and that only the tiles that it doubts are wanted.

const TILE_QUADS = TILE / 4u;
const DEPTH_QUADS = DEPTH / 4u;
const SIDE_THREADS = TILE_QUADS / QUADS;
const TILE_THREADS = SIDE_THREADS * SIDE_THREADS;
// Columns between the blocks of a thread.
const QUAD_PITCH = 4u * SIDE_THREADS;
const FETCHES = TILE_QUADS * DEPTH_QUADS / TILE_THREADS;
// Four steps of k in a slab. The padding spreads the stores of transposed blocks over the banks.
const LAYER = 4u * TILE_QUADS + 8u / DEPTH_QUADS;
const SLAB = DEPTH_QUADS * LAYER;

@if(IS_FALLBACK) {
    @group(0) @binding(FIRST_ROUTE_BINDING) var<storage, read> doubts: array<u32>;
}

// A's slab, then B's. Each vector holds four lines at one k.
var<workgroup> slabs: array<vec4f, 2u * SLAB>;
var<private> fetched: array<mat4x4f, 2u * FETCHES>;
var<private> sums: array<array<vec4f, QUADS>, 4u * QUADS>;

// The line and the k of a block, in quads. Neighbouring threads follow the operand's memory.
fn block_of(index: u32, is_k_major: bool) -> vec2u {
    if is_k_major {
        return vec2u(index / DEPTH_QUADS, index % DEPTH_QUADS);
    }
    return vec2u(index % TILE_QUADS, index / TILE_QUADS);
}

// Past an edge this reads some other element: `clear` removes those along k, and the sums of
// other lines are never stored.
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
            let first = side * SLAB + block.y * LAYER + block.x;
            @unroll for (var j = 0u; j < 4u; j++) {
                slabs[first + j * TILE_QUADS] = values[j];
            }
        }
    }
}

// Zeroes both slabs from step `depth` on.
fn clear(thread: u32, depth: u32) {
    let first = depth * TILE_QUADS + thread;
    for (var index = first; index < DEPTH * TILE_QUADS; index += TILE_THREADS) {
        let at = slab_position(index / TILE_QUADS) + index % TILE_QUADS;
        slabs[at] = vec4f();
        slabs[SLAB + at] = vec4f();
    }
}

fn slab_position(step: u32) -> u32 {
    return step / 4u * LAYER + step % 4u * TILE_QUADS;
}

// Adds the outer product of the thread's rows and columns at one step of the slabs.
fn multiply(step: u32, down: u32, across: u32) {
    let at = slab_position(step);
    var columns: array<vec4f, QUADS>;
    @unroll for (var j = 0u; j < QUADS; j++) {
        columns[j] = slabs[SLAB + at + j * SIDE_THREADS + across];
    }
    @unroll for (var i = 0u; i < QUADS; i++) {
        let rows = slabs[at + i * SIDE_THREADS + down];
        @unroll for (var r = 0u; r < 4u; r++) {
            @unroll for (var j = 0u; j < QUADS; j++) {
                sums[4u * i + r][j] = fma(vec4f(rows[r]), columns[j], sums[4u * i + r][j]);
            }
        }
    }
}

// What the epilogue reads for a quad, or for the nearest one inside C. Several are fetched at once,
// since there are too few threads to hide the latency of one after another.
fn ahead_of_quad(part: u32, row: u32, column: u32) -> Ahead {
    let inside = min(vec2u(row, column), vec2u(params.m - 1u, params.n - 4u));
    return ahead_of(position_in_c(part, inside.x, inside.y), inside.y);
}

// Runs the epilogue on what lies inside C of four sums from `column` on.
fn store_quad(part: u32, row: u32, column: u32, sums: vec4f, ahead: Ahead) {
    if row >= params.m || column >= params.n {
        return;
    }
    let position = position_in_c(part, row, column);
    @if(C_QUADS) {
        finish(position, column, sums, ahead);
    } @else {
        // Not unrolled, since callers are: each copy of the epilogue adds to the time to compile.
        for (var i = 0u; i < min(4u, params.n - column); i++) {
            finish(position + i, column + i, sums[i], ahead);
        }
    }
}

@compute @workgroup_size(TILE_THREADS)
fn main(invocation: Invocation) {
    let tile = tile_of(group_index(invocation), vec2u(TILE));
    let part = part_of(tile.part);
    if part.split >= params.splits {
        return;
    }
    @if(IS_FALLBACK) {
        if doubts[doubt_index(tile.part, tile.corner)] == 0u {
            return;
        }
    }
    let thread = invocation.thread;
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

    @unroll for (var i = 0u; i < QUADS; i++) {
        let row = tile.corner.x + 4u * (i * SIDE_THREADS + down);
        let column = tile.corner.y + 4u * across;
        var ahead: array<array<Ahead, QUADS>, 4>;
        @if(READS_AHEAD) {
            // Without a branch here, NVIDIA's compiler moves the loads down to their use.
            if params.m > 0u {
                @unroll for (var r = 0u; r < 4u; r++) {
                    @unroll for (var j = 0u; j < QUADS; j++) {
                        ahead[r][j] = ahead_of_quad(tile.part, row + r, column + j * QUAD_PITCH);
                    }
                }
            }
        }
        @unroll for (var r = 0u; r < 4u; r++) {
            @unroll for (var j = 0u; j < QUADS; j++) {
                let values = sums[4u * i + r][j];
                store_quad(tile.part, row + r, column + j * QUAD_PITCH, values, ahead[r][j]);
            }
        }
    }
}

// A few vectors times a matrix. The vectors are on VECTOR_SIDE, and k-major. A thread group owns a band of four
// of the matrix's rows or columns, for VECTORS of the vectors. Its members take turns at the blocks of 4 × 4.

const MATRIX_SIDE = 1u - VECTOR_SIDE;
// Blocks in flight for each thread.
const UNROLL = 2u;
// A thread group's sums meet in two rounds, the first of which leaves this many.
const SHARES = 16u;

var<workgroup> partials: array<vec4f, THREADS>;

// A column for each of the band's four, with zeros from `end` on.
fn block_at(start: Cursors, k: u32, end: u32) -> mat4x4f {
    var block: mat4x4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        block[i] = load_vec4(MATRIX_SIDE, advance(MATRIX_SIDE, start, select(vec2u(0u, k + i), vec2u(i, k), IS_K_MAJOR[MATRIX_SIDE])));
    }
    if !IS_K_MAJOR[MATRIX_SIDE] {
        block = transpose(block);
    }
    @unroll for (var i = 0u; i < 4u; i++) { block[i] = before(end, k, block[i]); }
    return block;
}

fn before(end: u32, k: u32, values: vec4f) -> vec4f {
    return select(vec4f(), values, k + vec4u(0u, 1u, 2u, 3u) < vec4u(end));
}

// The first member gets the thread group's sum.
fn summed(own: vec4f, thread: u32, rank: u32) -> vec4f {
    let size = params.thread_group.size;
    let step = params.thread_group.step;
    var sum = own;
    workgroupBarrier();
    partials[thread] = sum;
    workgroupBarrier();
    if rank < SHARES {
        for (var other = SHARES; other < size; other += SHARES) { sum += partials[thread + other * step]; }
        partials[thread] = sum;
    }
    workgroupBarrier();
    if rank == 0u {
        for (var other = 1u; other < min(size, SHARES); other++) { sum += partials[thread + other * step]; }
    }
    return sum;
}

fn store(part: u32, vector: u32, first: u32, sums: vec4f) {
    @if(C_VEC4S) {
        let position = position_in_c(part, vector, first);
        run_epilogue(position, first, sums, prefetch(position, first));
    } @else {
        for (var i = 0u; i < min(4u, vec2u(params.m, params.n)[MATRIX_SIDE] - first); i++) {
            let at = select(vec2u(first + i, vector), vec2u(vector, first + i), VECTOR_SIDE == SIDE_A);
            run_epilogue(position_in_c(part, at.x, at.y), at.y, lane_of(sums, i), Prefetched());
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let outers = vec2u(params.m, params.n);
    let size = params.thread_group.size;
    let step = params.thread_group.step;
    // Workgroups that share a band are neighbours, so that all but the first find it in the cache.
    let copies = div_ceil(outers[VECTOR_SIDE], VECTORS);
    let across = div_ceil(outers[MATRIX_SIDE], 4u * THREADS / size);
    let index = workgroup_index(grid);
    if index >= params.workgroups {
        return;
    }
    let first_vector = index % copies * VECTORS;
    let first = 4u * (index / copies % across * (THREADS / size) + select(thread % step, thread / size, step == 1u));
    let rank = thread / step % size;
    let part = part_of(index / copies / across);
    let start = cursors_at(part.batch_offsets, select(vec2u(first, 0u), vec2u(0u, first), VECTOR_SIDE == SIDE_A), 0u);
    @if(HAS_PROLOGUE) { a_prologue(thread); }

    var sums: array<vec4f, VECTORS>;
    for (var k = part.first_k + 4u * rank; k < part.end_k; k += 4u * UNROLL * size) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            // A spare one reads the same block again, rather than wait for memory.
            let own_k = select(k, k + 4u * i * size, k + 4u * i * size < part.end_k);
            let end = select(0u, part.end_k, i == 0u || own_k > k);
            let block = block_at(start, own_k, end);
            @unroll for (var v = 0u; v < VECTORS; v++) {
                let vector = min(first_vector + v, outers[VECTOR_SIDE] - 1u);
                sums[v] += before(end, own_k, load_vec4(VECTOR_SIDE, advance(VECTOR_SIDE, start, vec2u(vector, own_k)))) * block;
            }
        }
    }

    // Each copy of the epilogue adds to the time to compile, so this loop shifts each sum to the front.
    for (var vector = first_vector; vector < min(first_vector + VECTORS, outers[VECTOR_SIDE]); vector++) {
        let sum = summed(sums[0], thread, rank);
        if rank == 0u && first < outers[MATRIX_SIDE] {
            store(index / copies / across, vector, first, sum);
        }
        @unroll for (var later = 1u; later < VECTORS; later++) { sums[later - 1u] = sums[later]; }
    }
}

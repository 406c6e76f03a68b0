// What attention's passes in f32 share. A step takes OTHERS positions. A thread holds a patch of 4 own
// positions by 4 others, and BLOCKS patches of 4 own positions by 4 columns of each result.
//
// Each mat4x4f here is four rows. A long walk is cut into dispatches, which carry their sums in the
// outputs.

// Twice as many would pass WebGPU's 16 KiB of workgroup memory, for at most 6% more speed on an H200.
const OWN = 32u;
const LANES = 16u;
const OTHERS = 4u * LANES;
const GROUP_THREADS = OWN / 4u * LANES;
// Products are taken in slabs of this many quads of columns. The spare quad spreads rows over banks.
const DEPTH = 8u;
const PITCH = DEPTH + 1u;
const OWN_FETCHES = OWN * DEPTH / GROUP_THREADS;
const OTHER_FETCHES = OTHERS * DEPTH / GROUP_THREADS;
// Weighted sums are taken in slabs of this many rows, which lie behind the weights.
const SLAB_ROWS = 32u;
const SLAB_FETCHES = SLAB_ROWS * LANES / GROUP_THREADS;
const WEIGHTS = OWN * LANES;

alias Sums = array<mat4x4f, BLOCKS>;

var<workgroup> tile: array<vec4f, max((OWN + OTHERS) * PITCH, WEIGHTS + SLAB_ROWS * LANES)>;
fn lane() -> u32 { return thread % LANES; }
// The first of the thread's own positions, within the workgroup's.
fn first_row() -> u32 { return thread / LANES * 4u; }

// Sets `thread` and `batch`. Workgroups with the longest walks come first, in all heads, so that the short
// ones fill the gaps at the end. A spare one gets a batch that is out of range.
fn enter(invocation: Invocation, heads: u32, positions: u32, last_first: bool) -> Place {
    let tiles = div_ceil(positions, OWN);
    let index = group_index(invocation);
    thread = invocation.thread;
    let rank = index / (params.batches * heads);
    batch = select(params.batches, index / heads % params.batches, rank < tiles);
    return Place(index % heads, select(rank, tiles - 1u - rank, last_first) * OWN);
}

// The positions of the thread's patch, among the others from `first`.
fn others_from(first: u32) -> vec4u {
    return first + 4u * lane() + vec4u(0u, 1u, 2u, 3u);
}

// The last step that a workgroup of queries needs in this dispatch, plus one.
fn end_of_keys(place: Place) -> u32 {
    let seen = min(params.keys, min(place.first + OWN, params.queries) + params.causal_offset);
    return min(params.end, div_ceil(seen, OTHERS));
}

fn exponentials(products: vec4f, peaks: vec4f) -> vec4f {
    let x = (products - peaks) * params.scale;
    return vec4f(exp_f32(x.x), exp_f32(x.y), exp_f32(x.z), exp_f32(x.w));
}

// Explicit, so that each pass finds the same bits for a product, whichever side it owns.
fn multiply_add(sums: mat4x4f, a: mat4x4f, b: mat4x4f) -> mat4x4f {
    var result = sums;
    @unroll for (var k = 0u; k < 4u; k++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            result[r] = fma(vec4f(a[r][k]), b[k], result[r]);
        }
    }
    return result;
}

fn staged(at: u32, pitch: u32) -> mat4x4f {
    return mat4x4f(tile[at], tile[at + pitch], tile[at + 2u * pitch], tile[at + 3u * pitch]);
}

// The thread's patch of own · othersᵀ. All threads must call it, and likewise `add_weighted`.
fn products(own: Rows, others: Rows) -> mat4x4f {
    var sums = mat4x4f();
    let column = thread % DEPTH;
    for (var first = 0u; first < own.quads; first += DEPTH) {
        var fetched: array<vec4f, OWN_FETCHES + OTHER_FETCHES>;
        @unroll for (var i = 0u; i < OWN_FETCHES; i++) {
            fetched[i] = load(own, (thread + i * GROUP_THREADS) / DEPTH, first + column);
        }
        @unroll for (var i = 0u; i < OTHER_FETCHES; i++) {
            fetched[OWN_FETCHES + i] = load(others, (thread + i * GROUP_THREADS) / DEPTH, first + column);
        }
        workgroupBarrier();
        @unroll for (var i = 0u; i < OWN_FETCHES; i++) {
            tile[(thread + i * GROUP_THREADS) / DEPTH * PITCH + column] = fetched[i];
        }
        @unroll for (var i = 0u; i < OTHER_FETCHES; i++) {
            // Dealt out so that neighbouring lanes read neighbouring slots.
            let row = (thread + i * GROUP_THREADS) / DEPTH;
            tile[(OWN + row % 4u * LANES + row / 4u) * PITCH + column] = fetched[OWN_FETCHES + i];
        }
        workgroupBarrier();
        for (var quad = 0u; quad < DEPTH; quad += UNROLL) {
            @unroll for (var i = 0u; i < UNROLL; i++) {
                let of_others = staged((OWN + lane()) * PITCH + quad + i, LANES * PITCH);
                sums = multiply_add(sums, staged(first_row() * PITCH + quad + i, PITCH), transpose(of_others));
            }
        }
    }
    return sums;
}

// Adds weights · others to `sums`, given the thread's patch of the weights.
fn add_weighted(sums: ptr<function, Sums>, weights: mat4x4f, others: Rows) {
    workgroupBarrier();
    @unroll for (var r = 0u; r < 4u; r++) {
        tile[(first_row() + r) * LANES + lane()] = weights[r];
    }
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        for (var first = 0u; first < OTHERS; first += SLAB_ROWS) {
            var fetched: array<vec4f, SLAB_FETCHES>;
            @unroll for (var i = 0u; i < SLAB_FETCHES; i++) {
                fetched[i] = load(others, first + (thread + i * GROUP_THREADS) / LANES, block * LANES + lane());
            }
            workgroupBarrier();
            @unroll for (var i = 0u; i < SLAB_FETCHES; i++) {
                tile[WEIGHTS + thread + i * GROUP_THREADS] = fetched[i];
            }
            workgroupBarrier();
            for (var quad = 0u; quad < SLAB_ROWS / 4u; quad += UNROLL) {
                @unroll for (var i = 0u; i < UNROLL; i++) {
                    let own = staged(first_row() * LANES + first / 4u + quad + i, LANES);
                    let slab = staged(WEIGHTS + 4u * (quad + i) * LANES + lane(), LANES);
                    (*sums)[block] = multiply_add((*sums)[block], own, slab);
                }
            }
        }
    }
}

// Zeros past the last row or column.
fn load(rows: Rows, row: u32, quad: u32) -> vec4f {
    return select(vec4f(), widened(load_nearest(rows, row, quad)), (row < rows.count) & (quad < rows.quads));
}

// Where row `r` of the thread's `block` of a result belongs, if anywhere.
fn address(extent: Extent, place: Place, block: u32, r: u32) -> u32 {
    return address_of(extent, place.head, place.first + first_row() + r, block * LANES + lane());
}

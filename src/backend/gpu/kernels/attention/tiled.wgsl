// What attention's passes in f32 share. A thread holds the scores of 4 own positions by 4 streamed
// ones, and BLOCKS blocks of 4 own positions by 4 columns of each result.
//
// Each mat4x4f here is four rows. A long loop is cut into dispatches, which carry their sums in the
// outputs.

// Twice as many would pass WebGPU's 16 KiB of workgroup memory, for at most 6% more speed on an H200.
const OWN = 32u;
const LANES = 16u;
const STREAMED = 4u * LANES;
const WORKGROUP_THREADS = OWN / 4u * LANES;
// Products are taken in chunks of this many vec4s of columns. The spare vec4 spreads rows over banks.
const DEPTH = 8u;
const PITCH = DEPTH + 1u;
const OWN_FETCHES = OWN * DEPTH / WORKGROUP_THREADS;
const STREAMED_FETCHES = STREAMED * DEPTH / WORKGROUP_THREADS;
// Weighted sums are taken in chunks of this many rows, which lie behind the weights.
const STAGED_ROWS = 32u;
const STAGED_FETCHES = STAGED_ROWS * LANES / WORKGROUP_THREADS;
const WEIGHTS = OWN * LANES;
const DRAWS = 1u;

alias Sums = array<mat4x4f, BLOCKS>;

var<workgroup> tile: array<vec4f, max((OWN + STREAMED) * PITCH, WEIGHTS + STAGED_ROWS * LANES)>;
fn lane() -> u32 { return thread % LANES; }
// The first of the thread's own positions, within the workgroup's.
fn first_row() -> u32 { return thread / LANES * 4u; }

// Sets `thread` and `batch`. Workgroups with the longest loops come first, in all heads, so that the short
// ones fill the gaps at the end. One without work gets a position that is out of range.
fn init_thread(grid: Grid, local_index: u32, heads: u32) -> Origin {
    let tiles = div_ceil(own_count(), OWN);
    let index = workgroup_index(grid);
    let rank = index / (params.batches * heads);
    let example = index / heads % params.batches;
    thread = local_index;
    batch = example;
    let first = select(tiles - 1u - rank, rank, OWNS_KEYS) * OWN;
    var has_work = rank < tiles;
    @if(IS_FALLBACK) {
        has_work &= needs_fallback(extremes_of(example, index % heads / select(params.group_size, 1u, OWNS_KEYS)));
    }
    return Origin(example, index % heads, select(OUT_OF_RANGE, first, has_work));
}

// The thread's four streamed positions, in the step that starts at `first`.
fn streamed_from(first: u32) -> vec4u {
    return first + 4u * lane() + vec4u(0u, 1u, 2u, 3u);
}

// The steps that a workgroup of queries takes in this dispatch, from x up to y.
fn steps_of_keys(origin: Origin) -> vec2u {
    let range = steps_of(origin, OWN, STREAMED);
    return vec2u(max(params.first, range.x / STREAMED), min(params.end, div_ceil(range.y, STREAMED)));
}

// The scores of the thread's own position `r` in the step from `first`, with −∞ for those that are not seen.
fn row_scores(products: vec4f, origin: Origin, head: u32, r: u32, first: u32) -> Scores {
    let own = origin.first + first_row() + r;
    let streamed = streamed_from(first);
    let seen = bits_in_range(range_of(origin.batch, own), streamed.x) & mask_bits(head, own, streamed.x);
    let scores = scores_of(products, params.scale, vec4u(head), vec4u(own), streamed);
    return Scores(select(vec4f(-infinity()), scores.values, lowest_four(seen)), scores.derivatives);
}

// Which of them dropout keeps: bit 4 · query + key of the thread's block.
fn block_kept_bits(origin: Origin, head: u32, first: u32) -> u32 {
    let own_and_streamed = vec2u(origin.first + first_row(), streamed_from(first).x);
    let corner = select(own_and_streamed, own_and_streamed.yx, OWNS_KEYS);
    var bits = 0u;
    @if(HAS_DROPOUT) {
        for (var query = 0u; query < 4u; query++) { bits |= (kept_bits(head, corner.x + query, corner.y) & 15u) << (4u * query); }
    }
    return bits;
}

fn row_kept(bits: u32, r: u32) -> vec4<bool> {
    let lanes = vec4u(0u, 1u, 2u, 3u);
    return ((vec4u(bits) >> select(4u * r + lanes, r + 4u * lanes, OWNS_KEYS)) & vec4u(1u)) != vec4u();
}

// Reduces a value for each of the thread's four rows over all lanes.
fn across_lanes(own: vec4f, takes_max: bool) -> vec4f {
    workgroupBarrier();
    tile[thread] = own;
    workgroupBarrier();
    var folded = tile[thread - lane()];
    @unroll for (var i = 1u; i < LANES; i++) {
        let next = tile[thread - lane() + i];
        folded = select(folded + next, max(folded, next), takes_max);
    }
    return folded;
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

// The thread's block of own · streamedᵀ. All threads must call it, and likewise `add_weighted`.
// The width is passed apart, because `Rows` depend on the private `batch`, which Tint takes as not uniform.
fn products(own: Rows, streamed: Rows, vec4s: u32) -> mat4x4f {
    var sums = mat4x4f();
    let column = thread % DEPTH;
    for (var first = 0u; first < vec4s; first += DEPTH) {
        var fetched: array<vec4f, OWN_FETCHES + STREAMED_FETCHES>;
        @unroll for (var i = 0u; i < OWN_FETCHES; i++) {
            fetched[i] = load(own, (thread + i * WORKGROUP_THREADS) / DEPTH, first + column);
        }
        @unroll for (var i = 0u; i < STREAMED_FETCHES; i++) {
            fetched[OWN_FETCHES + i] = load(streamed, (thread + i * WORKGROUP_THREADS) / DEPTH, first + column);
        }
        workgroupBarrier();
        @unroll for (var i = 0u; i < OWN_FETCHES; i++) {
            tile[(thread + i * WORKGROUP_THREADS) / DEPTH * PITCH + column] = fetched[i];
        }
        @unroll for (var i = 0u; i < STREAMED_FETCHES; i++) {
            // Interleaved, so that neighbouring lanes read neighbouring slots.
            let row = (thread + i * WORKGROUP_THREADS) / DEPTH;
            tile[(OWN + row % 4u * LANES + row / 4u) * PITCH + column] = fetched[OWN_FETCHES + i];
        }
        workgroupBarrier();
        for (var vector = 0u; vector < DEPTH; vector += UNROLL) {
            @unroll for (var i = 0u; i < UNROLL; i++) {
                let of_streamed = staged((OWN + lane()) * PITCH + vector + i, LANES * PITCH);
                sums = multiply_add(sums, staged(first_row() * PITCH + vector + i, PITCH), transpose(of_streamed));
            }
        }
    }
    return sums;
}

// Adds weights · streamed to `sums`, given the thread's block of the weights.
fn add_weighted(sums: ptr<function, Sums>, weights: mat4x4f, streamed: Rows) {
    workgroupBarrier();
    @unroll for (var r = 0u; r < 4u; r++) {
        tile[(first_row() + r) * LANES + lane()] = weights[r];
    }
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        for (var first = 0u; first < STREAMED; first += STAGED_ROWS) {
            var fetched: array<vec4f, STAGED_FETCHES>;
            @unroll for (var i = 0u; i < STAGED_FETCHES; i++) {
                fetched[i] = load(streamed, first + (thread + i * WORKGROUP_THREADS) / LANES, block * LANES + lane());
            }
            workgroupBarrier();
            @unroll for (var i = 0u; i < STAGED_FETCHES; i++) {
                tile[WEIGHTS + thread + i * WORKGROUP_THREADS] = fetched[i];
            }
            workgroupBarrier();
            for (var vector = 0u; vector < STAGED_ROWS / 4u; vector += UNROLL) {
                @unroll for (var i = 0u; i < UNROLL; i++) {
                    let own = staged(first_row() * LANES + first / 4u + vector + i, LANES);
                    let staged_rows = staged(WEIGHTS + 4u * (vector + i) * LANES + lane(), LANES);
                    (*sums)[block] = multiply_add((*sums)[block], own, staged_rows);
                }
            }
        }
    }
}

// Zeros past the last row or column.
fn load(rows: Rows, row: u32, vector: u32) -> vec4f {
    return select(vec4f(), widened(load_nearest(rows, row, vector)), (row < rows.count) & (vector < rows.vec4s));
}

// Where row `r` of the thread's `block` of a result belongs, if anywhere.
fn address(extent: Extent, origin: Origin, block: u32, r: u32) -> u32 {
    return address_of(extent, origin.head, origin.first + first_row() + r, block * LANES + lane());
}

// Part of every attention kernel. A workgroup owns OWN positions of one head, queries or keys. It
// streams through those of the other side, STREAMED a step. The inputs and the results are DTYPE.

const QUERIES = 0u;
const KEYS = 1u;
const VALUES = 2u;
const GRAD = 3u;
const STATS = 4u;

alias Vec4 = vec4_DTYPE;
fn widened(vector: Vec4) -> vec4f { return unpack_vec4_DTYPE(vector); }
fn narrowed(values: vec4f) -> Vec4 { return round_vec4_DTYPE(values); }

@group(0) @binding(1) var<storage, read> queries: array<Vec4>;
@group(0) @binding(2) var<storage, read> keys: array<Vec4>;
@group(0) @binding(3) var<storage, read> values: array<Vec4>;
@if(IS_BACKWARD) {
    @group(0) @binding(4) var<storage, read> grad: array<Vec4>;
    @group(0) @binding(5) var<storage, read> stats: array<vec4f>;

    // `query` is clamped to the last.
    fn stats_of(head: u32, query: u32) -> vec4f {
        return stats[dot(params.views[STATS], vec4u(1u, batch, head, min(query, params.queries - 1u)))];
    }
}

var<private> thread: u32;
var<private> batch: u32;

// A workgroup's first position. Tint takes no private variable as uniform, so `batch` is here too.
struct Origin {
    batch: u32,
    head: u32,
    first: u32,
}

// An input's rows for one head, from some position on.
struct Rows {
    input: u32,
    start: u32,
    count: u32,
    vec4s: u32,
}

fn rows_of(input: u32, head: u32, first: u32) -> Rows {
    let positions = select(params.queries, params.keys, input == KEYS || input == VALUES);
    let vec4s = select(params.value_vec4s, params.key_vec4s, input <= KEYS);
    return Rows(input, dot(params.views[input], vec4u(1u, batch, head, first)), positions - first, vec4s);
}

// `row` and `vector` are clamped to the last.
fn load_nearest(rows: Rows, row: u32, vector: u32) -> Vec4 {
    let at = rows.start + min(row, rows.count - 1u) * params.views[rows.input].w + min(vector, rows.vec4s - 1u);
    switch rows.input {
        case QUERIES: { return queries[at]; }
        case KEYS: { return keys[at]; }
        @if(IS_BACKWARD) {
            case GRAD: { return grad[at]; }
        }
        default: { return values[at]; }
    }
}

// The bits of some magnitudes, for the queries, keys, values and gradient. `most` is the greatest that is finite.
// `least` is one less than the least amax, other than 0, of any vec4 or part of a column. It is 0 if a value is
// not finite. A lone small value is harmless, and occurs in most heads.
struct Extremes {
    most: vec4u,
    least: vec4u,
}

// The factor that normalises a query's exponentials: 0 if it sees no key.
fn reciprocal_or_zero(total: f32) -> f32 {
    return select(1.0 / total, 0.0, magnitude_bits(total) == 0u);
}

// A result's sizes.
struct Extent {
    positions: u32,
    heads: u32,
    vec4s: u32,
}

const OUT_OF_RANGE = 0xffffffffu;

// Where a vec4 of a result belongs, if anywhere.
fn address_of(extent: Extent, head: u32, position: u32, vector: u32) -> u32 {
    let at = ((batch * extent.positions + position) * extent.heads + head) * extent.vec4s + vector;
    return select(OUT_OF_RANGE, at, (position < extent.positions) & (vector < extent.vec4s));
}

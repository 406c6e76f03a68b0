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
@if(HAS_MASK) {
    @group(0) @binding(MASK + 1u) var<storage, read> mask: array<u32>;
}

var<private> thread: u32;
var<private> batch: u32;

struct Origin {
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

fn is_visible(head: u32, query: vec4u, key: vec4u) -> vec4<bool> {
    let inside = (query < vec4u(params.queries)) & (key < vec4u(params.keys));
    var visible = inside & (key <= query + params.causal_offset);
    @if(HAS_MASK) {
        let view = params.views[MASK];
        let within = select(vec4u(), query * view.w + key * params.mask_key_stride, inside);
        let at = dot(view.xyz, vec3u(1u, batch, head)) + within;
        visible &= vec4u(mask[at.x], mask[at.y], mask[at.z], mask[at.w]) != vec4u();
    }
    return visible;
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

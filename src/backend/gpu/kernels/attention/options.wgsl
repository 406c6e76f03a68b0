// Which keys a query sees, and how it weighs them. Own positions are keys if OWNS_KEYS, and else queries.
// Positions past the last are clamped to it.

const BIAS = 5u;
const MASK = 6u;
const DOCUMENTS = 7u;
const ADJUSTS_SCORES = HAS_BIAS || HAS_SOFT_CAP;

@if(HAS_BIAS) { @group(0) @binding(BIAS_BINDING) var<storage, read> bias: array<f32>; }
@if(HAS_MASK) { @group(0) @binding(MASK_BINDING) var<storage, read> mask: array<u32>; }
@if(HAS_DOCUMENTS) { @group(0) @binding(DOCUMENTS_BINDING) var<storage, read> documents: array<i32>; }

fn own_count() -> u32 { return select(params.queries, params.keys, OWNS_KEYS); }
fn streamed_count() -> u32 { return select(params.keys, params.queries, OWNS_KEYS); }

// The streamed positions in an own one's window and document, from x up to y. Neither falls as `own` grows.
fn range_of(example: u32, own: u32) -> vec2u {
    let position = min(own, own_count() - 1u);
    let band = bitcast<vec2i>(params.band);
    var range = i32(position) + select(band, 1 - band.yx, OWNS_KEYS);
    @if(HAS_DOCUMENTS) {
        let at = dot(params.views[DOCUMENTS], vec4u(1u, example, 0u, position + select(params.first_query, 0u, OWNS_KEYS)));
        let document = vec2i(documents[at], documents[at + 1u]) - i32(select(0u, params.first_query, OWNS_KEYS));
        range = vec2i(max(range.x, document.x), min(range.y, document.y));
    }
    return vec2u(clamp(range, vec2i(), vec2i(i32(streamed_count()))));
}

// What `count` own positions need, from the start of a step.
fn steps_of(origin: Origin, count: u32, step: u32) -> vec2u {
    return vec2u(range_of(origin.batch, origin.first).x / step * step, range_of(origin.batch, origin.first + count - 1u).y);
}

// Bit i of these says whether an own position is paired with `first + i`. The mask's end with its word.
fn bits_in_range(range: vec2u, first: u32) -> u32 {
    let within = min(max(range, vec2u(first)) - first, vec2u(32u));
    let below = select((vec2u(1u) << (within % 32u)) - 1u, vec2u(~0u), within == vec2u(32u));
    return below.y & ~below.x;
}

fn mask_bits(head: u32, own: u32, first: u32) -> u32 {
    @if(HAS_MASK) {
        let row = dot(params.views[MASK], vec4u(1u, batch, head, min(own, own_count() - 1u)));
        return mask[row + min(first, streamed_count() - 1u) / 32u * params.mask_stride] >> (first % 32u);
    } @else {
        return ~0u;
    }
}

fn lowest_four(bits: u32) -> vec4<bool> {
    return (vec4u(bits) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
}

// Bit i says whether dropout keeps the weight of the key `first + i`, for 4 · DRAWS keys.
fn kept_bits(head: u32, query: u32, first: u32) -> u32 {
    @if(HAS_DROPOUT) {
        let row = (batch * params.heads + head) * params.queries + query;
        let position = add_i64(philox_product(row, params.keys), Long(first, 0u));
        let counter = add_i64(params.counter, halved(halved(position)));
        var bits = 0u;
        @unroll for (var i = 0u; i < DRAWS; i++) { bits |= kept_by_counter(counter, i) << (4u * i); }
        let skipped = position.x % 4u;
        if skipped > 0u {
            bits = (bits >> skipped) | (kept_by_counter(counter, DRAWS) << (4u * DRAWS - skipped));
        }
        return bits;
    } @else {
        return ~0u;
    }
}

@if(HAS_DROPOUT) {
    fn kept_by_counter(first: Long, index: u32) -> u32 {
        return dot(kept_by(philox(params.seed, add_i64(first, Long(index, 0u))), params.dropout_threshold), vec4u(1u, 2u, 4u, 8u));
    }
}

fn dropout_factor() -> f32 { return select(1.0, params.dropout_factor, HAS_DROPOUT); }

// Zeros for what dropout drops. The caller applies its factor.
fn dropped(values: vec4f, is_kept: vec4<bool>) -> vec4f {
    @if(HAS_DROPOUT) { return select(vec4f(), values, is_kept); } @else { return values; }
}

struct Scores {
    // The products themselves, unless ADJUSTS_SCORES.
    values: vec4f,
    // Of the soft cap.
    derivatives: vec4f,
}

// What turns a difference of those values into one of logarithms.
fn score_unit(scale: f32) -> f32 { return select(scale, 1.0, ADJUSTS_SCORES); }

// Every pass must find the same bits, so no compiler may merge the arithmetic on both sides of this.
fn rounded_once(values: vec4f) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(values) + params.header.zero);
}

fn scores_of(products: vec4f, scale: f32, head: vec4u, own: vec4u, streamed: vec4u) -> Scores {
    var scores = Scores(products, vec4f(1.0));
    if ADJUSTS_SCORES {
        scores.values = rounded_once(products * scale);
    }
    @if(HAS_SOFT_CAP) {
        let x = rounded_once(scores.values / params.soft_cap);
        let capped = rounded_once(vec4f(tanh_f32(x.x), tanh_f32(x.y), tanh_f32(x.z), tanh_f32(x.w)));
        scores = Scores(rounded_once(capped * params.soft_cap), 1.0 - capped * capped);
    }
    @if(HAS_BIAS) {
        let view = params.views[BIAS];
        let query = min(select(own, streamed, OWNS_KEYS), vec4u(params.queries - 1u));
        let key = min(select(streamed, own, OWNS_KEYS), vec4u(params.keys - 1u));
        let at = view.x + batch * view.y + head * view.z + query * view.w + key * params.bias_stride;
        scores.values = rounded_once(scores.values + vec4f(bias[at.x], bias[at.y], bias[at.z], bias[at.w]));
    }
    return scores;
}

// In plain f32.
fn exponentials(scores: vec4f, row_max: vec4f) -> vec4f {
    let x = (scores - row_max) * score_unit(params.scale);
    return vec4f(exp_f32(x.x), exp_f32(x.y), exp_f32(x.z), exp_f32(x.w));
}

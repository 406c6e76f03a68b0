// What attention's passes on tensor cores share. Each of SUBGROUPS keeps FRAGMENT_M of the workgroup's
// own positions in registers, with their sums. Scores pass through workgroup memory to its first LANES
// threads, each of which holds VEC4S of one row, and come back as f16 factors. Any further threads of a
// larger subgroup mirror those, and write nothing.
//
// Heads are padded with zeros to BLOCKS blocks. Unless IS_F16, each head of each input is scaled by
// a power of two as it is read. If IS_SPLIT, each operand of a product has PARTS: a high f16 and a low one.

const WORKGROUP_THREADS = SUBGROUPS * SUBGROUP;
const OWN = SUBGROUPS * FRAGMENT_M;
const STREAMED = STEP_BLOCKS * BLOCK;
const HEAD_VEC4S = BLOCKS * BLOCK / 4u;
const FETCHES = (STREAMED * HEAD_VEC4S + WORKGROUP_THREADS - 1u) / WORKGROUP_THREADS;
const VEC4S = FRAGMENT_M * STREAMED / 4u / LANES;
// For the own positions and for their sums: the vec4s in a fragment's row, the fragments in a head, and
// the vec4s of a fragment that each thread copies on its way in or out.
const OWN_VEC4S = FRAGMENT_K / 4u;
const OWN_FRAGMENTS = HEAD_VEC4S / OWN_VEC4S;
const OWN_COPIES = FRAGMENT_M * OWN_VEC4S / LANES;
const SUM_VEC4S = FRAGMENT_N / 4u;
const SUM_FRAGMENTS = HEAD_VEC4S / SUM_VEC4S;
const SUM_COPIES = FRAGMENT_M * SUM_VEC4S / LANES;
const STEP_BITS = ~0u >> (32u - STREAMED);
// The two tiles have the keys and the values, or else the queries and the output's gradient. Their low parts follow.
const TILE_VEC4S = STEP_BLOCKS * HEAD_VEC4S;
const TILE_PITCH = 2u * PARTS * TILE_VEC4S + ROW_PADDING;
const PITCH = SUBGROUPS * STREAMED / 4u + ROW_PADDING;

// The exponent of a scaled amax, and of a weight of 1 in a backward pass.
const AMAX_EXPONENT = 14;
// A low part is scaled by this, so that it is about as large as the high one.
const LOW_SCALE = 0x1p11f;
const LOG2_E = 1.44269504089;

var<workgroup> tiles: array<vec4<f16>, BLOCK * TILE_PITCH>;
var<workgroup> products: array<vec4f, FRAGMENT_M * PITCH>;
var<workgroup> factors: array<vec4<f16>, PARTS * FRAGMENT_M * PITCH>;
var<private> fetched: array<Vec4, 2u * FETCHES>;
var<private> subgroup: u32;
var<private> lane: u32;
var<private> is_mirror: bool;
// What undoes the scaling of the queries, keys, values and gradient.
var<private> exponents: vec4i;
// Turns a product into its score, and a value of `Scores` into the base-2 logarithm of its weight.
var<private> product_scale: f32;
var<private> log2_scale: f32;
// That of the thread's own position.
var<private> own_range: vec2u;

alias Own = array<FragmentA, PARTS * OWN_FRAGMENTS>;
alias Sums = array<FragmentC, SUM_FRAGMENTS>;
alias RowPart = array<vec4f, VEC4S>;

struct Lanes {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(local_invocation_index) thread: u32,
}

@if(IS_F16) {
    fn takes_head(example: u32, key_head: u32) -> bool { return true; }
    fn to_f16(input: u32, vector: Vec4, part: u32) -> vec4<f16> { return bitcast<vec4<f16>>(vector); }
} @else {
    // Also sets `exponents`.
    fn takes_head(example: u32, key_head: u32) -> bool {
        let found = extremes_of(example, key_head);
        exponents = max(vec4i(found.most >> vec4u(23u)) - 127 - AMAX_EXPONENT, vec4i(-126));
        return !needs_fallback(found);
    }

    fn to_f16(input: u32, vector: Vec4, part: u32) -> vec4<f16> { return part_of(widened(vector) * power_of_two(-exponents[input]), part); }
}

fn part_of(values: vec4f, part: u32) -> vec4<f16> {
    @if(IS_SPLIT) {
        // By its bits, since a driver may cancel a rounding against its inverse. What f16 would make subnormal is all low.
        const DROPPED = 23u - F16_FRACTION_BITS;
        let bits = (bitcast<vec4u>(values) + (1u << (DROPPED - 1u))) & vec4u(~((1u << DROPPED) - 1u));
        let high = bitcast<vec4f>(select(bits, vec4u(), abs(values) < vec4f(0x1p-14f)));
        return vec4<f16>(select((values - high) * LOW_SCALE, high, part == 0u));
    } @else {
        return vec4<f16>(values);
    }
}

// In two steps, since this power can be out of range when the result is not.
fn times_power(x: vec4f, exponent: i32) -> vec4f {
    let within = clamp(exponent, -252, 254);
    let half = x * power_of_two(within >> 1u);
    // Adding a zero that the compiler cannot see keeps it from joining the two steps.
    return bitcast<vec4f>(bitcast<vec4u>(half) + (params.end >> 31u)) * power_of_two(within - (within >> 1u));
}

// Sets the thread's variables. Workgroups come in the order of `tiled.wgsl`, and
// one without work gets a position that is out of range.
fn init_thread(grid: Grid, lanes: Lanes) -> Origin {
    let heads = select(params.heads, params.heads / params.group_size, OWNS_KEYS);
    let index = params.first + workgroup_index(grid);
    let rank = index / (params.batches * heads);
    let head = index % heads;
    subgroup = lanes.subgroup;
    lane = select(lanes.lane % LANES, lanes.lane, LANES == SUBGROUP);
    is_mirror = LANES < SUBGROUP && lanes.lane >= LANES;
    thread = select(lanes.thread, subgroup * SUBGROUP + lanes.lane, EXACT_SUBGROUPS);
    batch = index / heads % params.batches;
    let has_work = takes_head(batch, select(head / params.group_size, head, OWNS_KEYS)) && index < params.end;
    // The bounds avoid ∞ · 0, where the weights are all equal or all but one are 0.
    product_scale = clamp(times_power(vec4f(params.scale), exponents[QUERIES] + exponents[KEYS]).x, 0x1p-100f, 0x1p80f);
    log2_scale = score_unit(product_scale) * LOG2_E;
    let tile = select(div_ceil(params.queries, OWN) - 1u - rank, rank, OWNS_KEYS);
    let origin = Origin(index / heads % params.batches, head, select(OUT_OF_RANGE, tile * OWN, has_work));
    own_range = range_of(batch, own_position(origin));
    return origin;
}

// Such a subgroup owns no positions. It only fetches and stages.
fn is_spare_subgroup() -> bool { return !EXACT_SUBGROUPS && subgroup >= SUBGROUPS; }

// The subgroup's first position.
fn top_of(origin: Origin) -> u32 { return origin.first + subgroup * FRAGMENT_M; }
fn own_row() -> u32 { return lane % FRAGMENT_M; }
fn own_position(origin: Origin) -> u32 { return top_of(origin) + own_row(); }

// Which vec4 of its row the thread holds as its `i`th. Some swap neighbours, to use other banks.
fn own_vec4(i: u32) -> u32 {
    return lane / FRAGMENT_M * VEC4S + (i ^ (((lane >> 2u) ^ (lane >> 3u)) & u32(VEC4S > 1u)));
}

// In the subgroup's part of `products` or of `factors`.
fn scratch(row: u32, vector: u32) -> u32 {
    return row * PITCH + subgroup * (STREAMED / 4u) + vector;
}

// The row and the vec4 of one of the thread's copies, in a fragment whose rows have `vec4s`.
fn copy_coord(i: u32, vec4s: u32) -> vec2u {
    return vec2u(lane / vec4s + i * (LANES / vec4s), lane % vec4s);
}

fn padded(input: u32, vector: u32, found: Vec4, part: u32) -> vec4<f16> {
    return to_f16(input, select(Vec4(), found, vector < rows_of(input, 0u, 0u).vec4s), part);
}

fn load_own(own: ptr<function, Own>, input: u32, origin: Origin) {
    if is_spare_subgroup() {
        return;
    }
    var found: array<Vec4, OWN_FRAGMENTS * OWN_COPIES>;
    @unroll for (var i = 0u; i < OWN_FRAGMENTS * OWN_COPIES; i++) {
        let at = copy_coord(i % OWN_COPIES, OWN_VEC4S) + vec2u(subgroup * FRAGMENT_M, i / OWN_COPIES * OWN_VEC4S);
        found[i] = load_nearest(rows_of(input, origin.head, origin.first), at.x, at.y);
    }
    @unroll for (var fragment = 0u; fragment < OWN_FRAGMENTS; fragment++) {
        sync_subgroup();
        if !is_mirror {
            @unroll for (var i = 0u; i < OWN_COPIES; i++) {
                let at = copy_coord(i, OWN_VEC4S);
                @unroll for (var part = 0u; part < PARTS; part++) {
                    factors[scratch(part * FRAGMENT_M + at.x, at.y)] = padded(input, fragment * OWN_VEC4S + at.y, found[fragment * OWN_COPIES + i], part);
                }
            }
        }
        sync_subgroup();
        @unroll for (var part = 0u; part < PARTS; part++) {
            (*own)[part * OWN_FRAGMENTS + fragment] = coopLoadT<FragmentA>(&factors[scratch(part * FRAGMENT_M, 0u)], PITCH);
        }
    }
}

// The row and the vec4 of one of the thread's fetches.
fn fetch_coord(i: u32) -> vec2u {
    let vector = thread % HEAD_VEC4S + i * WORKGROUP_THREADS % HEAD_VEC4S;
    return vec2u(thread / HEAD_VEC4S + i * WORKGROUP_THREADS / HEAD_VEC4S + vector / HEAD_VEC4S, vector % HEAD_VEC4S);
}

fn fetch(inputs: vec2u, head: u32, first: u32) {
    @unroll for (var i = 0u; i < 2u * FETCHES; i++) {
        let at = fetch_coord(i % FETCHES);
        fetched[i] = load_nearest(rows_of(inputs[i / FETCHES], head, first), at.x, at.y);
    }
}

fn tile_position(tile: u32, row: u32, vector: u32) -> u32 {
    return row % BLOCK * TILE_PITCH + tile * TILE_VEC4S + row / BLOCK * HEAD_VEC4S + vector;
}

fn stage(inputs: vec2u) {
    @unroll for (var i = 0u; i < 2u * FETCHES; i++) {
        let at = fetch_coord(i % FETCHES);
        // The last round of a tile may have more threads than vec4s.
        if (i % FETCHES + 1u) * WORKGROUP_THREADS <= STREAMED * HEAD_VEC4S || at.x < STREAMED {
            @unroll for (var part = 0u; part < PARTS; part++) {
                tiles[tile_position(2u * part + i / FETCHES, at.x, at.y)] = padded(inputs[i / FETCHES], at.y, fetched[i], part);
            }
        }
    }
}

fn store_fragment(sum: FragmentC, column: u32) {
    // naga panics on a coopStore whose arguments are computed in place.
    let at = scratch(0u, column * SUM_VEC4S);
    let pitch = PITCH;
    coopStoreT(sum, &products[at], pitch);
}

// The thread's vec4s of own · tileᵀ.
fn multiply(own: ptr<function, Own>, tile: u32) -> RowPart {
    var sums: array<FragmentC, STREAMED / FRAGMENT_N>;
    @if(IS_SPLIT) { var small: array<FragmentC, STREAMED / FRAGMENT_N>; }
    @unroll for (var fragment = 0u; fragment < OWN_FRAGMENTS; fragment++) {
        @unroll for (var j = 0u; j < STREAMED / FRAGMENT_N; j++) {
            let at = tile_position(tile, j * FRAGMENT_N, fragment * OWN_VEC4S);
            let high = coopLoad<FragmentB>(&tiles[at], TILE_PITCH);
            sums[j] = coopMultiplyAdd((*own)[fragment], high, sums[j]);
            @if(IS_SPLIT) {
                let low = coopLoad<FragmentB>(&tiles[at + 2u * TILE_VEC4S], TILE_PITCH);
                // In one order whichever side is owned, so that every pass finds the same bits.
                @if(OWNS_KEYS) {
                    small[j] = coopMultiplyAdd((*own)[fragment], low, coopMultiplyAdd((*own)[OWN_FRAGMENTS + fragment], high, small[j]));
                } @else {
                    small[j] = coopMultiplyAdd((*own)[OWN_FRAGMENTS + fragment], high, coopMultiplyAdd((*own)[fragment], low, small[j]));
                }
            }
        }
    }
    @if(IS_SPLIT) {
        @unroll for (var j = 0u; j < STREAMED / FRAGMENT_N; j++) { sums[j] += small[j] * (1.0 / LOW_SCALE); }
    }
    sync_subgroup();
    @unroll for (var j = 0u; j < STREAMED / FRAGMENT_N; j++) { store_fragment(sums[j], j); }
    sync_subgroup();
    var row_part: RowPart;
    @unroll for (var i = 0u; i < VEC4S; i++) { row_part[i] = products[scratch(own_row(), own_vec4(i))]; }
    return row_part;
}

// A bit for each position of the step from `first`: whether the thread's own is paired with it.
fn seen_bits(first: u32, of_mask: u32) -> u32 {
    return bits_in_range(own_range, first) & of_mask & STEP_BITS;
}

// Of the thread's `i`th vec4, from bits for the whole step.
fn own_four(bits: u32, i: u32) -> vec4<bool> {
    return lowest_four(bits >> (4u * own_vec4(i)));
}

// Turns products into scores, which are −∞ unless they are `seen`. Returns the soft cap's derivatives.
fn to_scores(row_part: ptr<function, RowPart>, origin: Origin, head: u32, first: u32, seen: u32) -> RowPart {
    var derivatives: RowPart;
    @unroll for (var i = 0u; i < VEC4S; i++) {
        let streamed = first + 4u * own_vec4(i) + vec4u(0u, 1u, 2u, 3u);
        let scores = scores_of((*row_part)[i], product_scale, vec4u(head), vec4u(own_position(origin)), streamed);
        (*row_part)[i] = scores.values;
        derivatives[i] = scores.derivatives;
    }
    if subgroupAny(seen != STEP_BITS) {
        @unroll for (var i = 0u; i < VEC4S; i++) { (*row_part)[i] = select(vec4f(-infinity()), (*row_part)[i], own_four(seen, i)); }
    }
    return derivatives;
}

@if(OWNS_KEYS) {
    // A draw serves four keys of one query, so each thread draws for a query, and all share the bits.
    @if(HAS_DROPOUT) { var<workgroup> kept_keys: array<u32, SUBGROUPS * STREAMED>; }

    fn own_kept_bits(origin: Origin, head: u32, first: u32) -> u32 {
        var bits = 0u;
        @if(HAS_DROPOUT) {
            sync_subgroup();
            for (var query = lane; query < STREAMED && !is_mirror; query += LANES) {
                kept_keys[subgroup * STREAMED + query] = kept_bits(head, first + query, top_of(origin));
            }
            sync_subgroup();
            let start = lane / FRAGMENT_M * 4u * VEC4S;
            @unroll for (var i = 0u; i < 4u * VEC4S; i++) { bits |= ((kept_keys[subgroup * STREAMED + start + i] >> own_row()) & 1u) << i; }
            bits <<= start;
        }
        return bits;
    }
} @else {
    // For `own_four`. Only the thread's own are set.
    fn own_kept_bits(origin: Origin, head: u32, first: u32) -> u32 {
        let start = lane / FRAGMENT_M * 4u * VEC4S;
        return kept_bits(head, own_position(origin), first + start) << start;
    }
}

// Adds row_part · tile to `sums`.
fn add_weighted(sums: ptr<function, Sums>, row_part: RowPart, tile: u32) {
    sync_subgroup();
    if !is_mirror {
        @unroll for (var i = 0u; i < PARTS * VEC4S; i++) {
            factors[scratch(i / VEC4S * FRAGMENT_M + own_row(), own_vec4(i % VEC4S))] = part_of(row_part[i % VEC4S], i / VEC4S);
        }
    }
    sync_subgroup();
    @unroll for (var j = 0u; j < STREAMED / FRAGMENT_K; j++) {
        let weights = coopLoadT<FragmentA>(&factors[scratch(0u, j * OWN_VEC4S)], PITCH);
        @if(IS_SPLIT) { let low_weights = coopLoadT<FragmentA>(&factors[scratch(FRAGMENT_M, j * OWN_VEC4S)], PITCH); }
        @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
            let at = tile_position(tile, j * FRAGMENT_K, fragment * SUM_VEC4S);
            let high = coopLoadT<FragmentB>(&tiles[at], TILE_PITCH);
            @if(IS_SPLIT) {
                let low = coopLoadT<FragmentB>(&tiles[at + 2u * TILE_VEC4S], TILE_PITCH);
                let small = coopMultiplyAdd(low_weights, high, coopMultiplyAdd(weights, low, FragmentC()));
                // Tensor cores truncate as they add, so the running sum stays outside them.
                (*sums)[fragment] += coopMultiplyAdd(weights, high, small * (1.0 / LOW_SCALE));
            } @else {
                (*sums)[fragment] = coopMultiplyAdd(weights, high, (*sums)[fragment]);
            }
        }
    }
}

// The value of the other thread that holds a part of this row, or else `alone`.
fn from_partner(own: f32, alone: f32) -> f32 {
    return select(alone, subgroupShuffleXor(own, FRAGMENT_M % LANES), LANES > FRAGMENT_M);
}

fn rescale(sums: ptr<function, Sums>, row_factor: f32) {
    @unroll for (var fragment = 0u; fragment < SUM_FRAGMENTS; fragment++) {
        sync_subgroup();
        store_fragment((*sums)[fragment], 0u);
        sync_subgroup();
        if !is_mirror {
            @unroll for (var i = 0u; i < SUM_COPIES; i++) {
                let at = copy_coord(i, SUM_VEC4S);
                products[scratch(at.x, at.y)] *= subgroupShuffle(row_factor, at.x);
            }
        }
        sync_subgroup();
        (*sums)[fragment] = coopLoadT<FragmentC>(&products[scratch(0u, 0u)], PITCH);
    }
}

// A fragment of results, for the thread to store. Each row is multiplied by its holder's `row_factor`.
fn results_of(sum: FragmentC, row_factor: f32, exponent: i32) -> array<Vec4, SUM_COPIES> {
    sync_subgroup();
    store_fragment(sum, 0u);
    sync_subgroup();
    var results: array<Vec4, SUM_COPIES>;
    @unroll for (var i = 0u; i < SUM_COPIES; i++) {
        let at = copy_coord(i, SUM_VEC4S);
        results[i] = narrowed(times_power(products[scratch(at.x, at.y)] * subgroupShuffle(row_factor, at.x), exponent));
    }
    return results;
}

// Where the thread stores a vec4 of one of the subgroup's rows, if anywhere.
fn own_address(extent: Extent, origin: Origin, row: u32, vector: u32) -> u32 {
    return select(address_of(extent, origin.head, top_of(origin) + row, vector), OUT_OF_RANGE, is_mirror);
}

fn address(extent: Extent, origin: Origin, fragment: u32, i: u32) -> u32 {
    let at = copy_coord(i, SUM_VEC4S);
    return own_address(extent, origin, at.x, fragment * SUM_VEC4S + at.y);
}

// What a row max is multiplied by on its way into the stats, as a power of two. The fallback takes unscaled ones.
fn row_max_exponent() -> i32 {
    return select(0, exponents[QUERIES] + exponents[KEYS], HAS_FALLBACK && !ADJUSTS_SCORES);
}

// For a backward pass: a query's row max, what to add to the logarithms of its weights, and its output
// · gradient, scaled as the scores' gradients are.
fn scaled_stats(found: vec4f) -> vec3f {
    let row_max = times_power(found.xxxx, -row_max_exponent()).x;
    let own = select(vec2f(row_max, f32(AMAX_EXPONENT) - log2(found.y)), vec2f(), magnitude_bits(found.y) == 0u);
    return vec3f(own, times_power(found.zzzz, -AMAX_EXPONENT - exponents[GRAD] - exponents[VALUES]).x);
}

// `products` are those of the gradient and the values, less what dropout drops.
fn d_scores_of(weights: vec4f, products: vec4f, row_delta: vec4f) -> vec4f {
    return weights * (products * (power_of_two(-AMAX_EXPONENT) * dropout_factor()) - row_delta);
}

// The scores' gradients have no bound tight enough for f16. So each row is scaled by a power of two,
// which falls whenever one would overflow. If IS_LOSS_SCALED, the loss scaler keeps them in range
// instead.
var<private> d_score_factor: f32 = select(0x1p30f, 1.0, IS_LOSS_SCALED);
var<private> has_d_score_sums: bool;

// Adds d_scores · the first tile to `sums`, which are in units of 1 / `d_score_factor`.
fn add_d_scores(sums: ptr<function, Sums>, d_scores: RowPart) {
    // The exponent of a row's largest gradient once scaled. It leaves later ones room to grow.
    const FITTED_EXPONENT = 9;
    var fitted = d_scores;
    if IS_LOSS_SCALED {
        @unroll for (var i = 0u; i < VEC4S; i++) { fitted[i] = guarded_f16_overflow(fitted[i]); }
    } else {
        var most = vec4f();
        @unroll for (var i = 0u; i < VEC4S; i++) { most = max(most, abs(d_scores[i])); }
        var highest = max(max(most.x, most.y), max(most.z, most.w));
        if subgroupAny(highest * d_score_factor > 0x1p15f) {
            highest = max(highest, from_partner(highest, 0.0));
            let exponent = i32(magnitude_bits(highest) >> 23u) - 127;
            let lower = min(d_score_factor, power_of_two(min(FITTED_EXPONENT - exponent, 127)));
            if has_d_score_sums {
                rescale(sums, lower * reciprocal_of_power(d_score_factor));
            }
            d_score_factor = lower;
        }
        has_d_score_sums = true;
        @unroll for (var i = 0u; i < VEC4S; i++) { fitted[i] *= d_score_factor; }
    }
    add_weighted(sums, fitted, 0u);
}

fn reciprocal_of_power(power: f32) -> f32 {
    return power_of_two(127 - i32(bitcast<u32>(power) >> 23u));
}

// A fragment of the results of `add_d_scores`, whose tile had `input`.
fn d_score_results_of(sum: FragmentC, input: u32) -> array<Vec4, SUM_COPIES> {
    let exponent = exponents[GRAD] + exponents[VALUES] + exponents[input];
    return results_of(sum, params.scale * reciprocal_of_power(d_score_factor), exponent);
}

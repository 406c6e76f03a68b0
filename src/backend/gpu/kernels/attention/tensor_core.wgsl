// What attention's passes on tensor cores share. A subgroup keeps one fragment's worth of own positions
// in registers, with their sums, and a step takes OTHERS positions. Products pass through workgroup
// memory to the threads, each of which holds QUADS of one row, and come back as f16 factors.
//
// Heads are padded with zeros to BLOCKS fragments. Unless the inputs are HALVES, each head of each is
// scaled by a power of two as it is read, and the stats are those of the scaled products.

const SUBGROUPS = 4u;
const GROUP_THREADS = SUBGROUPS * SUBGROUP;
const OWN = SUBGROUPS * FRAGMENT;
const STEP_FRAGMENTS = 2u;
const OTHERS = STEP_FRAGMENTS * FRAGMENT;
const HEAD_QUADS = BLOCKS * FRAGMENT_QUADS;
const FETCHES = OTHERS * HEAD_QUADS / GROUP_THREADS;
const QUADS = FRAGMENT * OTHERS / 4u / SUBGROUP;
// The quads of a fragment that each thread moves, on its way in or out.
const MOVES = FRAGMENT * FRAGMENT_QUADS / SUBGROUP;
// The two slabs have the keys and the values, or else the queries and the output's gradient.
const SLAB_QUADS = STEP_FRAGMENTS * HEAD_QUADS;
const SLAB_PITCH = 2u * SLAB_QUADS + ROW_PADDING;
const PITCH = SUBGROUPS * OTHERS / 4u + ROW_PADDING;

// The exponent of a scaled peak, and of a weight of 1 in a backward pass.
const PEAK_EXPONENT = 14;
const LOG2_E = 1.44269504089;

var<workgroup> slabs: array<vec4<f16>, FRAGMENT * SLAB_PITCH>;
var<workgroup> products: array<vec4f, FRAGMENT * PITCH>;
var<workgroup> factors: array<vec4<f16>, FRAGMENT * PITCH>;
var<private> fetched: array<Quad, 2u * FETCHES>;
var<private> subgroup: u32;
var<private> lane: u32;
// What undoes the scaling of the queries, keys, values and gradient.
var<private> exponents: vec4i;
// From a product to the base-2 logarithm of its weight.
var<private> rate: f32;

alias Own = array<FragmentA, BLOCKS>;
alias Sums = array<FragmentC, BLOCKS>;
alias Held = array<vec4f, QUADS>;

struct Lanes {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

@if(HALVES) {
    fn find_exponents(key_head: u32) {}
    fn halves(input: u32, quad: Quad) -> vec4<f16> { return bitcast<vec4<f16>>(quad); }
} @else {
    @group(0) @binding(PEAKS_BINDING) var<storage, read> peaks: array<vec4u>;

    fn find_exponents(key_head: u32) {
        let first = (batch * (params.heads / params.group) + key_head) * PEAK_PARTS;
        var most = vec4u();
        @unroll for (var part = 0u; part < PEAK_PARTS; part++) { most = max(most, peaks[first + part]); }
        exponents = max(vec4i(most >> vec4u(23u)) - 127 - PEAK_EXPONENT, vec4i(-126));
    }

    fn halves(input: u32, quad: Quad) -> vec4<f16> { return vec4<f16>(quad * power_of_two(-exponents[input])); }
}

// In two steps, since this power can be out of range when the result is not.
fn times_power(x: vec4f, exponent: i32) -> vec4f {
    let within = clamp(exponent, -252, 254);
    let half = x * power_of_two(within >> 1u);
    // An addition that no compiler can know to be of 0 keeps it from joining the steps.
    return bitcast<vec4f>(bitcast<vec4u>(half) + (params.end >> 31u)) * power_of_two(within - (within >> 1u));
}

// Sets the thread's variables. Workgroups come in the order of `attention_tiles.wgsl`, and
// a spare one gets a position that is out of range.
fn enter(invocation: Invocation, lanes: Lanes, owns_keys: bool) -> Place {
    let heads = select(params.heads, params.heads / params.group, owns_keys);
    let index = params.first + group_index(invocation);
    let rank = index / (params.batches * heads);
    let head = index % heads;
    subgroup = lanes.subgroup;
    lane = lanes.lane;
    thread = subgroup * SUBGROUP + lane;
    batch = index / heads % params.batches;
    find_exponents(select(head / params.group, head, owns_keys));
    // The bounds keep ∞ · 0 away, where the weights are all equal or all but one are 0.
    rate = clamp(times_power(vec4f(params.scale * LOG2_E), exponents[QUERIES] + exponents[KEYS]).x, 0x1p-100f, 0x1p80f);
    let tile = select(div_ceil(params.queries, OWN) - 1u - rank, rank, owns_keys);
    return Place(head, select(NOWHERE, tile * OWN, index < params.end));
}

// The subgroup's first position.
fn top_of(place: Place) -> u32 { return place.first + subgroup * FRAGMENT; }
fn own_row() -> u32 { return lane % FRAGMENT; }

// Which quad of its row the thread holds as its `i`th. Some swap neighbours, to use other banks.
fn own_quad(i: u32) -> u32 {
    return lane / FRAGMENT * QUADS + (i ^ (((lane >> 2u) ^ (lane >> 3u)) & 1u));
}

// In the subgroup's part of `products` or of `factors`.
fn scratch(row: u32, quad: u32) -> u32 {
    return row * PITCH + subgroup * (OTHERS / 4u) + quad;
}

// The row and the quad of one of the thread's moves.
fn moved(i: u32) -> vec2u {
    return vec2u(lane / FRAGMENT_QUADS + i * (SUBGROUP / FRAGMENT_QUADS), lane % FRAGMENT_QUADS);
}

fn padded(input: u32, quad: u32, found: Quad) -> vec4<f16> {
    return halves(input, select(Quad(), found, quad < rows_of(input, 0u, 0u).quads));
}

fn load_own(own: ptr<function, Own>, input: u32, place: Place) {
    var found: array<Quad, BLOCKS * MOVES>;
    @unroll for (var i = 0u; i < BLOCKS * MOVES; i++) {
        let at = moved(i % MOVES) + vec2u(subgroup * FRAGMENT, i / MOVES * FRAGMENT_QUADS);
        found[i] = load_nearest(rows_of(input, place.head, place.first), at.x, at.y);
    }
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        sync_subgroup();
        @unroll for (var i = 0u; i < MOVES; i++) {
            let at = moved(i);
            factors[scratch(at.x, at.y)] = padded(input, block * FRAGMENT_QUADS + at.y, found[block * MOVES + i]);
        }
        sync_subgroup();
        (*own)[block] = coopLoadT<FragmentA>(&factors[scratch(0u, 0u)], PITCH);
    }
}

// The row and the quad of one of the thread's fetches.
fn fetch_place(i: u32) -> vec2u {
    let quad = thread % HEAD_QUADS + i * GROUP_THREADS % HEAD_QUADS;
    return vec2u(thread / HEAD_QUADS + i * GROUP_THREADS / HEAD_QUADS + quad / HEAD_QUADS, quad % HEAD_QUADS);
}

fn fetch(inputs: vec2u, head: u32, first: u32) {
    @unroll for (var i = 0u; i < 2u * FETCHES; i++) {
        let at = fetch_place(i % FETCHES);
        fetched[i] = load_nearest(rows_of(inputs[i / FETCHES], head, first), at.x, at.y);
    }
}

fn slab_position(slab: u32, row: u32, quad: u32) -> u32 {
    return row % FRAGMENT * SLAB_PITCH + slab * SLAB_QUADS + row / FRAGMENT * HEAD_QUADS + quad;
}

fn stage(inputs: vec2u) {
    @unroll for (var i = 0u; i < 2u * FETCHES; i++) {
        let at = fetch_place(i % FETCHES);
        slabs[slab_position(i / FETCHES, at.x, at.y)] = padded(inputs[i / FETCHES], at.y, fetched[i]);
    }
}

fn spill(sum: FragmentC, column: u32) {
    // naga panics on a coopStore whose arguments are computed in place.
    let at = scratch(0u, column * FRAGMENT_QUADS);
    let pitch = PITCH;
    coopStoreT(sum, &products[at], pitch);
}

// The thread's quads of own · slabᵀ.
fn multiply(own: ptr<function, Own>, slab: u32) -> Held {
    var sums: array<FragmentC, STEP_FRAGMENTS>;
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var j = 0u; j < STEP_FRAGMENTS; j++) {
            let at = slab_position(slab, j * FRAGMENT, block * FRAGMENT_QUADS);
            sums[j] = coopMultiplyAdd((*own)[block], coopLoad<FragmentB>(&slabs[at], SLAB_PITCH), sums[j]);
        }
    }
    sync_subgroup();
    @unroll for (var j = 0u; j < STEP_FRAGMENTS; j++) { spill(sums[j], j); }
    sync_subgroup();
    var held: Held;
    @unroll for (var i = 0u; i < QUADS; i++) { held[i] = products[scratch(own_row(), own_quad(i))]; }
    return held;
}

// Whether some of the queries from `query` do not see some of the keys from `key`.
fn may_hide(query: u32, queries: u32, key: u32, keys: u32) -> bool {
    return HAS_MASK || key + keys > query + params.causal_offset + 1u || key + keys > params.keys || query + queries > params.queries;
}

// Sets the products that are not seen to −∞. The thread's row is at `own`, and the step at `first`.
fn hide(held: ptr<function, Held>, head: u32, own: u32, first: u32, owns_keys: bool) {
    @unroll for (var i = 0u; i < QUADS; i++) {
        let others = first + 4u * own_quad(i) + vec4u(0u, 1u, 2u, 3u);
        let seen = sees(head, select(vec4u(own), others, owns_keys), select(others, vec4u(own), owns_keys));
        (*held)[i] = select(vec4f(-infinity()), (*held)[i], seen);
    }
}

// Adds held · slab to `sums`.
fn add_weighted(sums: ptr<function, Sums>, held: Held, slab: u32) {
    sync_subgroup();
    @unroll for (var i = 0u; i < QUADS; i++) { factors[scratch(own_row(), own_quad(i))] = vec4<f16>(held[i]); }
    sync_subgroup();
    @unroll for (var j = 0u; j < STEP_FRAGMENTS; j++) {
        let weights = coopLoadT<FragmentA>(&factors[scratch(0u, j * FRAGMENT_QUADS)], PITCH);
        @unroll for (var block = 0u; block < BLOCKS; block++) {
            let at = slab_position(slab, j * FRAGMENT, block * FRAGMENT_QUADS);
            (*sums)[block] = coopMultiplyAdd(weights, coopLoadT<FragmentB>(&slabs[at], SLAB_PITCH), (*sums)[block]);
        }
    }
}

// The value of the other thread that holds a part of this row, or else `alone`.
fn partners(own: f32, alone: f32) -> f32 {
    return select(alone, subgroupShuffleXor(own, FRAGMENT % SUBGROUP), SUBGROUP > FRAGMENT);
}

fn rescale(sums: ptr<function, Sums>, row_factor: f32) {
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        sync_subgroup();
        spill((*sums)[block], 0u);
        sync_subgroup();
        @unroll for (var i = 0u; i < MOVES; i++) {
            let at = moved(i);
            products[scratch(at.x, at.y)] *= subgroupShuffle(row_factor, at.x);
        }
        sync_subgroup();
        (*sums)[block] = coopLoadT<FragmentC>(&products[scratch(0u, 0u)], PITCH);
    }
}

// A block of results, for the thread's moves. Each row's holder gives a factor for it.
fn results_of(sum: FragmentC, row_factor: f32, exponent: i32) -> array<Quad, MOVES> {
    sync_subgroup();
    spill(sum, 0u);
    sync_subgroup();
    var results: array<Quad, MOVES>;
    @unroll for (var i = 0u; i < MOVES; i++) {
        let at = moved(i);
        results[i] = narrowed(times_power(products[scratch(at.x, at.y)] * subgroupShuffle(row_factor, at.x), exponent));
    }
    return results;
}

fn address(extent: Extent, place: Place, block: u32, i: u32) -> u32 {
    return address_of(extent, place.head, top_of(place) + moved(i).x, block * FRAGMENT_QUADS + moved(i).y);
}

// For a backward pass, a query's peak, what to add to its logarithms, and its output · gradient
// scaled as its slopes are.
fn scaled_stats(found: vec4f) -> vec3f {
    let bias = select(f32(PEAK_EXPONENT) - log2(found.y), 0.0, magnitude_bits(found.y) == 0u);
    return vec3f(found.x, bias, times_power(found.zzzz, -PEAK_EXPONENT - exponents[GRAD] - exponents[VALUES]).x);
}

fn slopes_of(weights: vec4f, products: vec4f, along: vec4f) -> vec4f {
    return weights * (products * power_of_two(-PEAK_EXPONENT) - along);
}

// Nothing bounds slopes closely enough for f16, so each row has a power of two of its own, which falls
// whenever a slope would overflow. Slopes of halves need none: their range is the loss scaler's business.
var<private> slope_factor: f32 = select(0x1p30f, 1.0, HALVES);
var<private> has_slope_sums: bool;

// Adds slopes · the first slab to `sums`, which are in units of 1 / `slope_factor`.
fn add_slopes(sums: ptr<function, Sums>, slopes: Held) {
    // The exponent that a row's largest slope gets, which leaves the next ones room to grow.
    const FITTED_EXPONENT = 9;
    var fitted = slopes;
    if !HALVES {
        var most = vec4f();
        @unroll for (var i = 0u; i < QUADS; i++) { most = max(most, abs(slopes[i])); }
        var highest = max(max(most.x, most.y), max(most.z, most.w));
        if subgroupAny(highest * slope_factor > 0x1p15f) {
            highest = max(highest, partners(highest, 0.0));
            let exponent = i32(magnitude_bits(highest) >> 23u) - 127;
            let lower = min(slope_factor, power_of_two(min(FITTED_EXPONENT - exponent, 127)));
            if has_slope_sums {
                rescale(sums, lower * reciprocal_of_power(slope_factor));
            }
            slope_factor = lower;
        }
        has_slope_sums = true;
        @unroll for (var i = 0u; i < QUADS; i++) { fitted[i] *= slope_factor; }
    }
    add_weighted(sums, fitted, 0u);
}

fn reciprocal_of_power(power: f32) -> f32 {
    return power_of_two(127 - i32(bitcast<u32>(power) >> 23u));
}

// A block of the results of `add_slopes`, whose slab had `input`.
fn slope_results_of(sum: FragmentC, input: u32) -> array<Quad, MOVES> {
    let exponent = exponents[GRAD] + exponents[VALUES] + exponents[input];
    return results_of(sum, params.scale * reciprocal_of_power(slope_factor), exponent);
}

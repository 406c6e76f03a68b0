// The keys' and the values' gradients on tensor cores, by the formulas of `attention_to_keys.wgsl`.

@group(0) @binding(100) var<storage, read_write> of_keys: array<Quad>;
@group(0) @binding(101) var<storage, read_write> of_values: array<Quad>;

const INPUTS = vec2u(QUERIES, GRAD);

// Each of the three `scaled_stats`, for each query of the step.
var<workgroup> step_stats: array<f32, 3u * OTHERS>;

fn stat_quad(stat: u32, quad: u32) -> vec4f {
    let at = stat * OTHERS + 4u * quad;
    return vec4f(step_stats[at], step_stats[at + 1u], step_stats[at + 2u], step_stats[at + 3u]);
}

@compute @workgroup_size(GROUP_THREADS)
fn main(invocation: Invocation, lanes: Lanes) {
    let place = enter(invocation, lanes, true);
    if place.first == NOWHERE {
        return;
    }
    let top = top_of(place);
    // The first step with a query that sees one of the workgroup's keys.
    let start = (max(place.first, params.causal_offset) - params.causal_offset) / OTHERS * OTHERS;
    var own_keys: Own;
    var own_values: Own;
    load_own(&own_keys, KEYS, place);
    load_own(&own_values, VALUES, place);

    var key_sums: Sums;
    var value_sums: Sums;
    let end_head = select(0u, (place.head + 1u) * params.group, start < params.queries);
    for (var head = place.head * params.group; head < end_head; head++) {
        fetch(INPUTS, head, start);
        var fetched_stats = stats_of(head, start + thread % OTHERS);
        for (var first = start; first < params.queries; first += OTHERS) {
            workgroupBarrier();
            stage(INPUTS);
            if thread < OTHERS {
                let scaled = scaled_stats(fetched_stats);
                @unroll for (var stat = 0u; stat < 3u; stat++) { step_stats[stat * OTHERS + thread] = scaled[stat]; }
            }
            workgroupBarrier();
            if first + OTHERS < params.queries {
                fetch(INPUTS, head, first + OTHERS);
                fetched_stats = stats_of(head, first + OTHERS + thread % OTHERS);
            }
            if first + OTHERS + params.causal_offset <= top {
                continue;
            }
            var weights = multiply(&own_keys, 0u);
            var slopes = multiply(&own_values, 1u);
            if may_hide(first, OTHERS, top, FRAGMENT) {
                hide(&weights, head, top + own_row(), first, true);
            }
            @unroll for (var i = 0u; i < QUADS; i++) {
                let quad = own_quad(i);
                weights[i] = exp2((weights[i] - stat_quad(0u, quad)) * rate + stat_quad(1u, quad));
                slopes[i] = slopes_of(weights[i], slopes[i], stat_quad(2u, quad));
            }
            add_weighted(&value_sums, weights, 1u);
            add_slopes(&key_sums, slopes);
        }
    }

    let key_heads = params.heads / params.group;
    @unroll for (var block = 0u; block < BLOCKS; block++) {
        let for_keys = slope_results_of(key_sums[block], QUERIES);
        let for_values = results_of(value_sums[block], 1.0, exponents[GRAD] - PEAK_EXPONENT);
        @unroll for (var i = 0u; i < MOVES; i++) {
            let key_at = address(Extent(params.keys, key_heads, params.key_quads), place, block, i);
            if key_at != NOWHERE { of_keys[key_at] = for_keys[i]; }
            let value_at = address(Extent(params.keys, key_heads, params.value_quads), place, block, i);
            if value_at != NOWHERE { of_values[value_at] = for_values[i]; }
        }
    }
}

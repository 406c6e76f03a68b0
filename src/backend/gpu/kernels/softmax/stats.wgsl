// The statistics that softmax and cross-entropy share, of the logits `x` in input 0.

struct Stats {
    peak: f32,
    // The sum of exp(x − peak).
    total: f32,
}

// A row that is no wider than its team can hold is read only once.
var<private> held: array<f32, HELD>;

// Loads the member's columns of the batch that starts at `first`. Past the row's end they are −∞.
fn hold(member: Member, first: u32) {
    @if(x_is_aligned) {
        @unroll for (var i = 0u; i < HELD / 4u; i++) {
            let column = quad_column(member, first, i);
            let values = select(vec4f(-infinity()), x_quad(row_for(member), column), column < params.width);
            @unroll for (var lane = 0u; lane < 4u; lane++) { held[4u * i + lane] = values[lane]; }
        }
    } @else {
        let start = at(0u, row_for(member), 0u);
        @unroll for (var i = 0u; i < HELD; i++) {
            let column = first + i * params.team.size + member.rank;
            let value = x_load(start + min(column, params.width - 1u) * params.views[0].z);
            held[i] = select(-infinity(), value, column < params.width);
        }
    }
}

// Leaves the last batch held. A NaN may miss the peak, but it reaches the total.
fn row_stats(member: Member) -> Stats {
    // Finite, so that subtracting it from −∞ gives −∞.
    const LOWEST = -0x1.fffffep127f;
    var own = Stats(LOWEST, 0.0);
    for (var first = 0u; first < params.width; first += batch_width()) {
        hold(member, first);
        var peak = own.peak;
        @unroll for (var i = 0u; i < HELD; i++) {
            peak = max(peak, held[i]);
        }
        var total = 0.0;
        @unroll for (var i = 0u; i < HELD; i++) {
            total += exp_f32(held[i] - peak);
        }
        own = Stats(peak, own.total * exp_f32(own.peak - peak) + total);
    }
    let peak = team_fold(MAX, member, own.peak);
    return Stats(peak, team_fold(SUM, member, own.total * exp_f32(own.peak - peak)));
}

fn probability(logit: f32, stats: Stats) -> f32 {
    return exp_f32(logit - stats.peak) * div_f32(1.0, stats.total);
}

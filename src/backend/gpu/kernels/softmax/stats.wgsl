// The statistics that softmax and cross-entropy share, of the logits `x` in input 0.

struct Stats {
    row_max: f32,
    // The sum of exp(x − row max).
    total: f32,
}

// A row that is no wider than its thread group can hold is read only once.
var<private> items: array<f32, ITEMS>;

// Loads the member's columns of the batch that starts at `first`. Past the row's end they are −∞.
fn load_items(member: Member, first: u32) {
    @if(x_is_aligned) {
        @unroll for (var i = 0u; i < ITEMS / 4u; i++) {
            let column = vec4_column(member, first, i);
            let values = select(vec4f(-infinity()), x_vec4(row_for(member), column), column < params.width);
            @unroll for (var lane = 0u; lane < 4u; lane++) { items[4u * i + lane] = values[lane]; }
        }
    } @else {
        let start = at(0u, row_for(member), 0u);
        @unroll for (var i = 0u; i < ITEMS; i++) {
            let column = first + i * params.thread_group.size + member.rank;
            let value = x_load(start + min(column, params.width - 1u) * params.views[0].z);
            items[i] = select(-infinity(), value, column < params.width);
        }
    }
}

// Leaves the last batch in `items`. A NaN may miss the row max, but it reaches the total.
fn row_stats(member: Member) -> Stats {
    var own = Stats(lowest(), 0.0);
    for (var first = 0u; first < params.width; first += batch_width()) {
        load_items(member, first);
        var row_max = own.row_max;
        @unroll for (var i = 0u; i < ITEMS; i++) {
            row_max = max(row_max, items[i]);
        }
        var total = 0.0;
        @unroll for (var i = 0u; i < ITEMS; i++) {
            total += exp_f32(items[i] - row_max);
        }
        own = Stats(row_max, own.total * exp_f32(own.row_max - row_max) + total);
    }
    let row_max = thread_group_reduce(MAX, member, own.row_max);
    return Stats(row_max, thread_group_reduce(SUM, member, own.total * exp_f32(own.row_max - row_max)));
}

fn probability(logit: f32, stats: Stats) -> f32 {
    return exp_f32(logit - stats.row_max) * div_f32(1.0, stats.total);
}

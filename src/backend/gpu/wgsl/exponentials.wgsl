// The statistics that softmax and cross-entropy share, of the logits `x` in input 0.

@group(0) @binding(1) var<storage, read> x: array<f32>;

struct Stats {
    peak: f32,
    // The sum of exp(x − peak).
    total: f32,
}

fn row_stats(member: Member) -> Stats {
    let row = row_for(member);
    var peak = -infinity();
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        peak = maximum_f32(peak, x[at(0u, row, column)]);
    }
    peak = team_fold(MAX, member, peak);
    var total = 0.0;
    for (var column = member.rank; column < width_for(member); column += params.team_size) {
        total += exp_f32(x[at(0u, row, column)] - peak);
    }
    return Stats(peak, team_fold(SUM, member, total));
}

fn probability(row: u32, column: u32, stats: Stats) -> f32 {
    return div_f32(exp_f32(x[at(0u, row, column)] - stats.peak), stats.total);
}

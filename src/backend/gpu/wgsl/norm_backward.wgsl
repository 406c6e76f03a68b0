// dx = scale · (g − mean(g) − n · mean(g · n)), with g = grad · weight and n the normalised row.
// An RMS norm leaves out mean(g).
//
// If it SUMS_BANDS, extra workgroups find Σ grad · n, and for a layer norm Σ grad, down the columns of
// each BAND of rows. They come first, since their threads have the most to do.

// The rows of a band whose loads are in flight together.
const ROWS_AT_ONCE = 4u;

@if(SUMS_BANDS) {
    @group(0) @binding(101) var<storage, read_write> by_band: array<f32>;

    // A thread owns one quad of one band.
    fn sum_band(index: u32) {
        let quads = div_ceil(params.width, 4u);
        let band = index / quads;
        let column = index % quads * 4u;
        let end = min((band + 1u) * BAND, params.rows);
        var of_weight = vec4f();
        var of_bias = vec4f();
        for (var first = band * BAND; first < end; first += ROWS_AT_ONCE) {
            @unroll for (var i = 0u; i < ROWS_AT_ONCE; i++) {
                let row = min(first + i, end - 1u);
                let g = grad_quad(row, column);
                let n = centred(row, column, origin_of(row), stats_at(row, 1u)) * stats_at(row, 0u);
                of_weight += select(vec4f(), g * n, first + i < end);
                of_bias += select(vec4f(), g, first + i < end);
            }
        }
        let start = band * (1u + u32(CENTRES)) * params.width + column;
        let lanes = select(0u, min(4u, params.width - column), band * BAND < params.rows);
        for (var lane = 0u; lane < lanes; lane++) {
            by_band[start + lane] = of_weight[lane];
            @if(CENTRES) {
                by_band[start + params.width + lane] = of_bias[lane];
            }
        }
    }
}

fn weighted_grad(row: u32, column: u32) -> vec4f {
    return grad_quad(row, column) * weight_quad(0u, column);
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    var member = join_team(invocation);
    @if(SUMS_BANDS) {
        if group_index(invocation) < params.extra_groups {
            sum_band(global_index(invocation));
        }
        // The extra workgroups' teams wrap around to past the last row.
        member.team -= params.extra_groups * (THREADS / params.team_size);
    }
    let row = row_for(member);
    let origin = origin_of(row);
    let scale = stats_at(row, 0u);
    let mean = stats_at(row, 1u);
    var products = vec4f();
    var sums = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < HELD / 4u; i++) {
            let column = quad_column(member, first, i);
            let g = weighted_grad(row, column);
            products += within_row(column, g * (centred(row, column, origin, mean) * scale));
            sums += within_row(column, g);
        }
    }
    let along = row_sum(member, products) / f32(params.width);
    var common_part = 0.0;
    @if(CENTRES) {
        common_part = row_sum(member, sums) / f32(params.width);
    }
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.team_size) {
        let normalized = centred(row, column, origin, mean) * scale;
        let g = weighted_grad(row, column) - common_part;
        store_quad(row, column, scale * (g - normalized * along));
    }
}

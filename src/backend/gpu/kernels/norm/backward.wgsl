// dx = scale · (g − mean(g) − n · mean(g · n)), with g = grad · weight and n the normalised row.
// An RMS norm leaves out mean(g).
//
// If it SUMS_BANDS, extra workgroups find Σ grad · n, and for a layer norm Σ grad, down the columns of
// each BAND of rows. Each takes BAND_QUADS quads of one band, in slices of a few rows a thread.

@if(SUMS_BANDS) {
    @group(0) @binding(101) var<storage, read_write> by_band: array<f32>;

    var<workgroup> by_slice: array<vec4f, THREADS>;

    fn sum_band(group: u32, thread: u32) {
        let groups_across = div_ceil(params.width, 4u * BAND_QUADS);
        let band = group / groups_across;
        let first_column = group % groups_across * 4u * BAND_QUADS;
        let column = first_column + thread % BAND_QUADS * 4u;
        // Of the weight, and of the bias.
        var sums: array<vec4f, 2>;
        @unroll for (var i = 0u; i < BAND * BAND_QUADS / THREADS; i++) {
            let wanted = band * BAND + i * (THREADS / BAND_QUADS) + thread / BAND_QUADS;
            let row = min(wanted, params.rows - 1u);
            let g = grad_quad(row, column);
            let n = centred(row, column, origin_of(row), stats_at(row, 1u)) * stats_at(row, 0u);
            sums[0] += select(vec4f(), g * n, wanted == row);
            sums[1] += select(vec4f(), g, wanted == row);
        }
        const PARTS = 1u + u32(CENTRES);
        for (var part = 0u; part < PARTS; part++) {
            workgroupBarrier();
            by_slice[thread] = select(sums[0], sums[1], part == 1u);
            workgroupBarrier();
            if thread < 4u * BAND_QUADS && first_column + thread < params.width {
                var total = 0.0;
                @unroll for (var slice = 0u; slice < THREADS / BAND_QUADS; slice++) {
                    total += by_slice[slice * BAND_QUADS + thread / 4u][thread % 4u];
                }
                by_band[(band * PARTS + part) * params.width + first_column + thread] = total;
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
            sum_band(group_index(invocation), invocation.thread);
            return;
        }
        member.team -= params.extra_groups * (THREADS / params.team.size);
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
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.team.size) {
        let normalized = centred(row, column, origin, mean) * scale;
        let g = weighted_grad(row, column) - common_part;
        store_quad(row, column, scale * (g - normalized * along));
    }
}

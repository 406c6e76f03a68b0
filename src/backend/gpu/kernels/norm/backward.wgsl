// dx = scale · (g − mean(g) − n · mean(g · n)), with g = grad · weight and n the normalised row.
// An RMS norm leaves out mean(g).
//
// If SUMS_ROW_BLOCKS, extra workgroups find Σ grad · n, and for a layer norm Σ grad, down the columns
// of each block of BLOCK_ROWS rows. Each takes BLOCK_VEC4S vec4s of one block, a few rows a thread.

@if(SUMS_ROW_BLOCKS) {
    @group(0) @binding(101) var<storage, read_write> by_block: array<f32>;

    var<workgroup> by_slice: array<vec4f, THREADS>;

    fn sum_block(workgroup_id: u32, thread: u32) {
        let workgroups_across = div_ceil(params.width, 4u * BLOCK_VEC4S);
        let block = workgroup_id / workgroups_across;
        let first_column = workgroup_id % workgroups_across * 4u * BLOCK_VEC4S;
        let column = first_column + thread % BLOCK_VEC4S * 4u;
        // Of the weight, and of the bias.
        var sums: array<vec4f, 2>;
        @unroll for (var i = 0u; i < BLOCK_ROWS * BLOCK_VEC4S / THREADS; i++) {
            let wanted = block * BLOCK_ROWS + i * (THREADS / BLOCK_VEC4S) + thread / BLOCK_VEC4S;
            let row = min(wanted, params.rows - 1u);
            let g = grad_vec4(row, column);
            let n = centered(row, column, origin_of(row), stats_at(row, 1u)) * stats_at(row, 0u);
            sums[0] += select(vec4f(), g * n, wanted == row);
            sums[1] += select(vec4f(), g, wanted == row);
        }
        const PARTS = 1u + u32(SUBTRACTS_MEAN);
        for (var part = 0u; part < PARTS; part++) {
            workgroupBarrier();
            by_slice[thread] = select(sums[0], sums[1], part == 1u);
            workgroupBarrier();
            if thread < 4u * BLOCK_VEC4S && first_column + thread < params.width {
                var total = 0.0;
                @unroll for (var slice = 0u; slice < THREADS / BLOCK_VEC4S; slice++) {
                    total += lane_of(by_slice[slice * BLOCK_VEC4S + thread / 4u], thread % 4u);
                }
                by_block[(block * PARTS + part) * params.width + first_column + thread] = total;
            }
        }
    }
}

fn weighted_grad(row: u32, column: u32) -> vec4f {
    return grad_vec4(row, column) * weight_vec4(0u, column);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    var member = join_thread_group(grid, thread);
    @if(SUMS_ROW_BLOCKS) {
        if workgroup_index(grid) < params.extra_workgroups {
            sum_block(workgroup_index(grid), thread);
            return;
        }
        member.thread_group -= params.extra_workgroups * (THREADS / params.thread_group.size);
    }
    let row = row_for(member);
    let origin = origin_of(row);
    let scale = stats_at(row, 0u);
    let mean = stats_at(row, 1u);
    var products = vec4f();
    var sums = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < ITEMS / 4u; i++) {
            let column = vec4_column(member, first, i);
            let g = weighted_grad(row, column);
            products += within_row(column, g * (centered(row, column, origin, mean) * scale));
            sums += within_row(column, g);
        }
    }
    let inner_product = row_sum(member, products) / f32(params.width);
    var common_part = 0.0;
    @if(SUBTRACTS_MEAN) {
        common_part = row_sum(member, sums) / f32(params.width);
    }
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.thread_group.size) {
        let normalized = centered(row, column, origin, mean) * scale;
        let g = weighted_grad(row, column) - common_part;
        store_vec4(row, column, scale * (g - normalized * inner_product));
    }
}

// y = c · scale · weight + bias, where c is the centered row and its scale is 1 / √(mean(c²) + eps).

@group(0) @binding(101) var<storage, read_write> stats: array<vec2f>;

// Under this, a variance may have lost squares that vanished.
const LEAST_VARIANCE = 0x1p-70f;

var<workgroup> some_row_is_extreme: atomic<u32>;

// The mean of the centered row or of its squares, whatever their size. It is too slow for every row.
fn extreme_mean(member: Member, row: u32, origin: f32, mean: f32, squares: bool) -> Scaled {
    var own = Triple();
    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.thread_group.size) {
        let values = within_row(column, centered(row, column, origin, mean));
        own += (triple(values.x, squares, params.zero) + triple(values.y, squares, params.zero))
            + (triple(values.z, squares, params.zero) + triple(values.w, squares, params.zero));
    }
    let sums = Triple(thread_group_reduce(SUM, member, own.x), thread_group_reduce(SUM, member, own.y),
        thread_group_reduce(SUM, member, own.z));
    return divide_scaled(scaled_from_triple(sums, squares), f32(params.width));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let member = join_thread_group(grid, thread);
    let row = row_for(member);
    let origin = origin_of(row);
    if member.thread == 0u {
        atomicStore(&some_row_is_extreme, 0u);
    }
    var mean = 0.0;
    @if(SUBTRACTS_MEAN) {
        var sums = vec4f();
        for (var first = 0u; first < width_for(member); first += batch_width()) {
            @unroll for (var i = 0u; i < ITEMS / 4u; i++) {
                let column = vec4_column(member, first, i);
                sums += within_row(column, centered(row, column, origin, 0.0));
            }
        }
        mean = row_sum(member, sums) / f32(params.width);
    }
    var squares = vec4f();
    for (var first = 0u; first < width_for(member); first += batch_width()) {
        @unroll for (var i = 0u; i < ITEMS / 4u; i++) {
            let column = vec4_column(member, first, i);
            let values = within_row(column, centered(row, column, origin, mean));
            squares += values * values;
        }
    }
    let variance = row_sum(member, squares) / f32(params.width) + params.eps;
    var scale = inverseSqrt(variance);

    // All thread groups must reach the same barriers, so all measure again if one has to.
    let is_extreme = member.thread_group < params.rows && (!is_finite(variance) || variance < LEAST_VARIANCE);
    if is_extreme {
        atomicStore(&some_row_is_extreme, 1u);
    }
    if workgroupUniformLoad(&some_row_is_extreme) != 0u {
        @if(SUBTRACTS_MEAN) {
            mean = select(mean, f32_from_scaled(extreme_mean(member, row, origin, 0.0, false)), is_extreme);
        }
        let exact = add_scaled(extreme_mean(member, row, origin, mean, true), scaled_from_f32(params.eps));
        scale = select(scale, root_of_scaled(exact, true), is_extreme);
    }

    for (var column = 4u * member.rank; column < width_for(member); column += 4u * params.thread_group.size) {
        var values = centered(row, column, origin, mean) * scale * weight_vec4(0u, column);
        @if(SUBTRACTS_MEAN) {
            values += bias_vec4(0u, column);
        }
        store_vec4(row, column, values);
    }
    if leads_row(member) {
        stats[row] = vec2f(scale, mean);
    }
}

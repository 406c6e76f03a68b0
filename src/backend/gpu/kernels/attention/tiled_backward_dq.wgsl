// dq = d_products · keys

@group(0) @binding(100) var<storage, read_write> dq: array<Vec4>;

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let origin = init_thread(grid, local_index, params.heads);
    let steps = steps_of_keys(origin);
    if origin.first == OUT_OF_RANGE || (params.first > 0u && steps.y <= steps.x) {
        return;
    }
    var sums = Sums();
    for (var step = steps.x; step < steps.y; step++) {
        let first = step * STREAMED;
        add_weighted(&sums, gradients_of(origin, origin.head, first).d_products, rows_of(KEYS, origin.head / params.group_size, first));
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            let at = address(Extent(params.queries, params.heads, params.key_vec4s), origin, block, r);
            if at != OUT_OF_RANGE {
                if params.first > 0u { sums[block][r] += widened(dq[at]); }
                dq[at] = narrowed(sums[block][r]);
            }
        }
    }
}

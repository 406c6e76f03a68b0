// dv = weightsᵀ · grad, and dk = d_productsᵀ · queries. The steps go through the queries of each head of
// the group in turn, so no two workgroups add to one address. Where bindings are few, a dispatch gives only one.

@if(GIVES_DK) { @group(0) @binding(100) var<storage, read_write> dk: array<Vec4>; }
@if(GIVES_DV) { @group(0) @binding(100u + u32(GIVES_DK)) var<storage, read_write> dv: array<Vec4>; }

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let key_heads = params.heads / params.group_size;
    let origin = init_thread(grid, local_index, key_heads);
    if origin.first == OUT_OF_RANGE {
        return;
    }
    let steps_a_head = div_ceil(params.queries, STREAMED);
    let range = steps_of(origin, OWN, STREAMED);

    var key_sums = Sums();
    var value_sums = Sums();
    for (var step = params.first; step < params.end; step++) {
        let head = origin.head * params.group_size + step / steps_a_head;
        let first = step % steps_a_head * STREAMED;
        if first >= range.x && first < range.y {
            let block = gradients_of(origin, head, first);
            @if(GIVES_DV) { add_weighted(&value_sums, block.weights, rows_of(GRAD, head, first)); }
            @if(GIVES_DK) { add_weighted(&key_sums, block.d_products, rows_of(QUERIES, head, first)); }
        }
    }

    @unroll for (var block = 0u; block < BLOCKS; block++) {
        @unroll for (var r = 0u; r < 4u; r++) {
            @if(GIVES_DK) {
                let key_at = address(Extent(params.keys, key_heads, params.key_vec4s), origin, block, r);
                if key_at != OUT_OF_RANGE {
                    if params.first > 0u { key_sums[block][r] += widened(dk[key_at]); }
                    dk[key_at] = narrowed(key_sums[block][r]);
                }
            }
            @if(GIVES_DV) {
                let value_at = address(Extent(params.keys, key_heads, params.value_vec4s), origin, block, r);
                if value_at != OUT_OF_RANGE {
                    if params.first > 0u { value_sums[block][r] += widened(dv[value_at]); }
                    dv[value_at] = narrowed(value_sums[block][r]);
                }
            }
        }
    }
}

// The sums of `grad`, and of `grad · (x − mean) · scale`.

@if(MERGES) {} @else {
    @group(0) @binding(3) var<storage, read> means: array<f32>;
    @group(0) @binding(4) var<storage, read> scales: array<f32>;
}
@if(IS_LAST) {
    @group(0) @binding(100) var<storage, read_write> totals: array<f32>;
    @group(0) @binding(101) var<storage, read_write> products: array<f32>;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let chunk = chunk_of(grid, thread);
    @if(MERGES) {} @else {
        var mean: vec4f;
        var scale: vec4f;
        @unroll for (var i = 0u; i < LANES; i++) {
            let result = (chunk.run + i) / params.after % params.results;
            mean[i] = means[params.offsets.z + result];
            scale[i] = scales[params.offsets.w + result];
        }
    }
    var own = Value();
    let threads = params.thread_group.size;
    for (var first = chunk.first + chunk.member.rank; first < chunk.end; first += UNROLL * threads) {
        var batch = Value();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let at = address(chunk, first + i * threads);
            @if(MERGES) {
                let terms = Value(vec4f(merged[at].x), vec4f(merged[at].y));
            } @else {
                let g = grad_lanes(params.offsets.y + at);
                let terms = Value(g, g * ((x_lanes(params.offsets.x + at) - mean) * scale));
            }
            let counts = first + i * threads < chunk.end;
            batch += Value(select(vec4f(), terms[0], counts), select(vec4f(), terms[1], counts));
        }
        own += batch;
    }
    let sums = thread_group_reduce(SUM, chunk.member, own);
    if stores(chunk) {
        @unroll for (var i = 0u; i < LANES; i++) {
            @if(IS_LAST) {
                totals[chunk.run + i] = sums[0][i];
                products[chunk.run + i] = sums[1][i];
            } @else {
                unmerged[chunk.split * params.runs + chunk.run + i] = vec4f(sums[0][i], sums[1][i], 0.0, 0.0);
            }
        }
    }
}

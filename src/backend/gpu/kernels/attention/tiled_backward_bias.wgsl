// The bias's gradient: d_scores, summed along the axes on which `bias_sizes` are 1. A workgroup owns some keys
// in one step's rows of the result. Its steps go through all the batches, heads and queries that those stand for.

@group(0) @binding(100) var<storage, read_write> d_bias: array<f32>;

// In steps for the queries.
fn coordinates(index: u32, sizes: vec3u) -> vec3u {
    return vec3u(index / (sizes.y * sizes.z), index / sizes.z % sizes.y, index % sizes.z);
}

fn store(corner: vec3u, query: u32, key: u32, sum: f32) {
    let sizes = params.bias_sizes;
    if query < sizes.z && key < sizes.w {
        let at = ((corner.x * sizes.y + corner.y) * sizes.z + query) * sizes.w + key;
        d_bias[at] = select(sum, sum + d_bias[at], params.first > 0u);
    }
}

@compute @workgroup_size(WORKGROUP_THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) local_index: u32) {
    let tiles = div_ceil(params.keys, OWN);
    let own_sizes = vec3u(params.bias_sizes.xy, div_ceil(params.bias_sizes.z, STREAMED));
    let summed_sizes = vec3u(params.batches, params.heads, div_ceil(params.queries, STREAMED)) / own_sizes;
    let corner = coordinates(workgroup_index(grid) / tiles, own_sizes);
    let first_key = workgroup_index(grid) % tiles * OWN;
    if corner.x >= own_sizes.x {
        return;
    }
    thread = local_index;

    var sums = mat4x4f();
    for (var step = params.first; step < params.end; step++) {
        let at = corner + coordinates(step, summed_sizes);
        let origin = Origin(at.x, at.y / params.group_size, first_key);
        let range = steps_of(origin, OWN, STREAMED);
        batch = at.x;
        if at.z * STREAMED >= range.x && at.z * STREAMED < range.y {
            sums += gradients_of(origin, at.y, at.z * STREAMED).d_scores;
        }
    }

    let queries = streamed_from(corner.z * STREAMED);
    if params.bias_sizes.z == 1u {
        let totals = across_lanes(vec4f(1.0) * sums, false);
        sums = mat4x4f(totals.xxxx, totals.yyyy, totals.zzzz, totals.wwww);
    }
    @unroll for (var i = 0u; i < 4u; i++) {
        @unroll for (var r = 0u; r < 4u; r++) { store(corner, queries[i], first_key + first_row() + r, sums[r][i]); }
    }
}

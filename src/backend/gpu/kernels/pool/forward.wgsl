// The maximum or the mean of each window, or if FINDS_ARGMAX, the row-major position of its first maximum or
// first NaN within its image.

// A mean whose sum overflows is summed again at this scale.
const SHRUNK = 0x1p-32f;

struct Found {
    values: vec4f,
    positions: vec4i,
}

fn visit(place: Place, taps: array<Taps, 3>, scale: f32) -> Found {
    let sizes = input_sizes();
    let image = params.offset + place.outer * sizes.x * sizes.y * sizes.z * params.inner + place.column;
    let dilations = vec3u(params.axes[0].dilation, params.axes[1].dilation, params.axes[2].dilation);
    var found = Found(vec4f(select(0.0, -infinity(), IS_MAX)), vec4i(-1));
    for (var z = 0u; z < taps[0].count; z++) {
        for (var y = 0u; y < taps[1].count; y++) {
            for (var x = 0u; x < taps[2].count; x++) {
                let position = row_major(vec3u(taps[0].first, taps[1].first, taps[2].first) + vec3u(z, y, x) * dilations, sizes);
                let values = input_lanes(image + position * params.inner);
                @if(IS_MAX) {
                    @unroll for (var i = 0u; i < LANES; i++) {
                        let best = found.values[i];
                        let wins = !is_nan(best) & (is_nan(values[i]) | (values[i] > best) | (FINDS_ARGMAX & (found.positions[i] < 0)));
                        found.values[i] = select(best, values[i], wins);
                        found.positions[i] = select(found.positions[i], i32(position), wins);
                    }
                } @else {
                    found.values += values * opaque(scale * weight_of(taps[0], z) * weight_of(taps[1], y) * weight_of(taps[2], x), 0u);
                }
            }
        }
    }
    return found;
}

fn mean_of(place: Place, taps: array<Taps, 3>, sums: vec4f) -> vec4f {
    if !(IS_SLIDING || IS_ADAPTIVE) {
        return sums;
    }
    var shrunk = sums;
    if !(is_finite(sums.x) & is_finite(sums.y) & is_finite(sums.z) & is_finite(sums.w)) {
        shrunk = visit(place, taps, SHRUNK).values;
    }
    let count = f32(taps[0].counted * taps[1].counted * taps[2].counted);
    var means: vec4f;
    @unroll for (var i = 0u; i < LANES; i++) {
        let fits = is_finite(sums[i]);
        means[i] = div_f32(select(shrunk[i], sums[i], fits), count * select(SHRUNK, 1.0, fits));
    }
    return means;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.count / LANES {
        return;
    }
    let position = LANES * index;
    let place = place_of(position, output_sizes());
    let prefetched = prefetch(position, place.column);
    let taps = array(taps_of(0u, place.at.x), taps_of(1u, place.at.y), taps_of(2u, place.at.z));
    let found = visit(place, taps, 1.0);
    @if(FINDS_ARGMAX) { let results = found.positions; } @else { @if(IS_MAX) {
        let results = found.values;
    } @else {
        let results = mean_of(place, taps, found.values);
    } }
    @if(HAS_VEC4S) {
        run_epilogue(position, place.column, results, prefetched);
    } @else {
        run_epilogue(position, place.column, results.x, prefetched);
    }
}

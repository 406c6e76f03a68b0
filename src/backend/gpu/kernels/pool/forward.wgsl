// The maximum or the mean of each window, or if FINDS_ARGMAX, the row-major position of its first maximum or
// first NaN within its image.

// A mean whose sum overflows is summed again at this scale.
const SHRUNK = 0x1p-32f;

// Taps in flight for each thread. Past the end of a line, the last one repeats.
const UNROLL = 2u;

struct Found {
    values: vec4f,
    positions: vec4i,
    // The greatest bits of a magnitude, which show any NaN.
    magnitudes: vec4u,
}

// A comparison with NaN cannot be trusted, so a maximum that met one looks again, and `seeks_nan`.
fn visit(place: Place, taps: array<Taps, 3>, scale: f32, seeks_nan: bool) -> Found {
    let sizes = input_sizes();
    let image = params.offset + place.outer * sizes.x * sizes.y * sizes.z * params.inner + place.column;
    let corner = vec3u(taps[0].first, taps[1].first, taps[2].first);
    let dilations = vec3u(axis_of(0u).dilation, axis_of(1u).dilation, axis_of(2u).dilation);
    let is_empty = taps[0].count * taps[1].count * taps[2].count == 0u;
    var found = Found(vec4f(select(0.0, -infinity(), IS_MAX)), vec4i(select(i32(row_major(corner, sizes)), -1, is_empty)), vec4u());
    for (var z = 0u; z < taps[0].count; z++) {
        for (var y = 0u; y < taps[1].count; y++) {
            for (var first = 0u; first < taps[2].count; first += UNROLL) {
                @unroll for (var i = 0u; i < UNROLL; i++) {
                    let x = min(first + i, taps[2].count - 1u);
                    let position = row_major(corner + vec3u(z, y, x) * dilations, sizes);
                    let values = input_lanes(image + position * params.inner);
                    @if(IS_MAX) {
                        let magnitudes = bitcast<vec4u>(values) & vec4u(~SIGN_BIT);
                        let is_first_nan = (magnitudes > vec4u(infinity_bits())) & (found.magnitudes <= vec4u(infinity_bits()));
                        let wins = select(values > found.values, is_first_nan, seeks_nan);
                        found = Found(select(found.values, values, wins), select(found.positions, vec4i(i32(position)), wins), max(found.magnitudes, magnitudes));
                    } @else {
                        let weight = opaque(scale * weight_of(taps[0], z) * weight_of(taps[1], y) * weight_of(taps[2], x), 0u);
                        found.values += select(vec4f(), values * weight, x == first + i);
                    }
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
        shrunk = visit(place, taps, SHRUNK, false).values;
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
    var found = visit(place, taps, 1.0, false);
    let met_nan = found.magnitudes > vec4u(infinity_bits());
    if IS_MAX && any(met_nan) {
        let again = visit(place, taps, 1.0, true);
        found = Found(select(found.values, again.values, met_nan), select(found.positions, again.positions, met_nan), vec4u());
    }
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

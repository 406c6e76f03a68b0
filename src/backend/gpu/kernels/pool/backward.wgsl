// The input's gradient: each position gathers its shares of the windows that cover it. `input` is the
// output's gradient.

@if(IS_MAX) {
    @if(HAS_VEC4S) { alias Winners = vec4i; } @else { alias Winners = i32; }
    @group(0) @binding(2) var<storage, read> winners: array<Winners>;
}

fn covers(axis: u32, window: u32, at: u32) -> bool {
    let taps = taps_of(axis, window);
    return at - taps.first < taps.count;
}

// The first window that covers `at`, and the one after the last. Dilated ones between them may skip it.
fn windows_over(axis: u32, at: u32) -> vec2u {
    if axis + AXES < 3u {
        return vec2u(0u, 1u);
    }
    let own = axis_of(axis);
    if IS_SLIDING {
        let extent = (own.taps - 1u) * own.dilation;
        let padded = at + own.padding;
        return vec2u(div_ceil(max(padded, extent) - extent, own.step), min(padded / own.step + 1u, own.windows));
    }
    var range = vec2u(at * own.divisor / max(own.slope, 1u), div_ceil((at + 1u) * own.divisor, max(own.slope, 1u)));
    if IS_ADAPTIVE {
        return range;
    }
    // These bounds are generous, and then trimmed by the rule that the forward pass followed.
    if IS_LINEAR {
        let scaled = bitcast<vec2i>(vec2u(at - 1u, at + 1u) * own.divisor - own.intercept);
        range = vec2u(max(scaled, vec2i())) / max(own.slope, 1u);
    }
    range = vec2u(select(max(range.x, 2u) - 2u, 0u, at == 0u), select(min(range.y + 2u, own.windows), own.windows, at + 1u == own.size));
    while range.x < range.y && !covers(axis, range.x, at) { range.x++; }
    while range.x < range.y && !covers(axis, range.y - 1u, at) { range.y--; }
    return range;
}

fn share_of(axis: u32, window: u32, at: u32) -> f32 {
    let taps = taps_of(axis, window);
    return weight_of(taps, at - taps.first) / f32(taps.counted);
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.count / LANES {
        return;
    }
    let position = LANES * index;
    let place = place_of(position, input_sizes());
    let prefetched = prefetch(position, place.column);
    let sizes = output_sizes();
    let image = place.outer * sizes.x * sizes.y * sizes.z * params.inner + place.column;
    let ranges = array(windows_over(0u, place.at.x), windows_over(1u, place.at.y), windows_over(2u, place.at.z));
    var sums = vec4f();
    for (var z = ranges[0].x; z < ranges[0].y; z++) {
        for (var y = ranges[1].x; y < ranges[1].y; y++) {
            for (var x = ranges[2].x; x < ranges[2].y; x++) {
                let at = image + row_major(vec3u(z, y, x), sizes) * params.inner;
                let grad = input_lanes(params.offset + at);
                @if(IS_MAX) {
                    sums += select(vec4f(), grad, vec4i(winners[at / LANES]) == vec4i(i32(row_major(place.at, input_sizes()))));
                } @else {
                    sums += grad * (share_of(0u, z, place.at.x) * share_of(1u, y, place.at.y) * share_of(2u, x, place.at.z));
                }
            }
        }
    }
    @if(HAS_VEC4S) {
        run_epilogue(position, place.column, sums, prefetched);
    } @else {
        run_epilogue(position, place.column, sums.x, prefetched);
    }
}

// Where the windows lie along each of three axes, as in `ir/pool.rs`. Only the last AXES are real. The arrays
// are [outer, those axes, inner].

// The positions of a window that are not padding.
struct Taps {
    first: u32,
    count: u32,
    // What a mean divides by.
    counted: u32,
    // The weight of the second, if IS_LINEAR.
    fraction: f32,
}

fn axis_of(axis: u32) -> Axis {
    var own = params.axes[axis];
    own.step = select(own.step, STEP, STEP > 0u);
    own.dilation = select(own.dilation, DILATION, DILATION > 0u);
    return own;
}

// How many of a sliding window's taps lie before `end`. Both count from the start of the padding.
fn taps_until(own: Axis, start: u32, end: u32) -> u32 {
    return min(div_ceil(max(end, start) - start, own.dilation), own.taps);
}

fn taps_of(axis: u32, window: u32) -> Taps {
    if axis + AXES < 3u {
        return Taps(0u, 1u, 1u, 0.0);
    }
    let own = axis_of(axis);
    if IS_SLIDING {
        let start = window * own.step;
        let skipped = taps_until(own, start, own.padding);
        let count = taps_until(own, start, own.padding + own.size) - skipped;
        let counted = select(count, taps_until(own, start, 2u * own.padding + own.size), COUNTS_PADDING);
        return Taps(start + skipped * own.dilation - own.padding, count, counted, 0.0);
    }
    if IS_ADAPTIVE {
        let first = window * own.slope / own.divisor;
        let count = div_ceil((window + 1u) * own.slope, own.divisor) - first;
        return Taps(first, count, count, 0.0);
    }
    if IS_LINEAR {
        let scaled = u32(max(bitcast<i32>(window * own.slope + own.intercept), 0));
        let first = min(scaled / own.divisor, own.size - 1u);
        let has_two = first + 1u < own.size && own.size != own.windows;
        let rest = select(0u, scaled % own.divisor, has_two);
        return Taps(first, 1u + u32(has_two), 1u, div_f32(f32(rest), f32(own.divisor)));
    }
    return Taps(min(u32((f32(window) + select(0.0, 0.5, BY_CENTRE)) * own.scale), own.size - 1u), 1u, 1u, 0.0);
}

fn weight_of(taps: Taps, tap: u32) -> f32 {
    @if(IS_LINEAR) { return select(taps.fraction, 1.0 - taps.fraction, tap == 0u); } @else { return 1.0; }
}

fn input_sizes() -> vec3u { return vec3u(params.axes[0].size, params.axes[1].size, params.axes[2].size); }
fn output_sizes() -> vec3u { return vec3u(params.axes[0].windows, params.axes[1].windows, params.axes[2].windows); }

fn row_major(at: vec3u, sizes: vec3u) -> u32 {
    return (at.x * sizes.y + at.y) * sizes.z + at.z;
}

// The thread's first result.
struct Place {
    outer: u32,
    at: vec3u,
    column: u32,
}

fn place_of(position: u32, sizes: vec3u) -> Place {
    var digits = digits_of(position / params.inner, vec4u(1u, sizes), AXES + 1u);
    let outer = digits[3u - AXES];
    digits[3u - AXES] = 0u;
    return Place(outer, digits.yzw, position % params.inner);
}

// The pixels around a point, and their weights. `cpu/grid_sample.rs` is its twin.

@group(0) @binding(1) var<storage, read> coordinates: array<f32>;

const SHARPNESS = -0.75;
const MARGIN = select(0.5, 0.0, ALIGNS_CORNERS);

// The first TAPS lanes count. A pixel outside the image is negative.
struct AxisTaps {
    pixels: array<i32, 4>,
    weights: array<f32, 4>,
    derivatives: array<f32, 4>,
}

struct Tap {
    pixel: u32,
    is_inside: bool,
    weight: f32,
    // Of the weight, by each coordinate.
    derivatives: array<f32, AXES>,
}

// The place among the pixels from 0 to `last` that stands in for this one, and its derivative.
fn brought_inside(given: f32, last: f32) -> vec2f {
    if PADS_WITH_ZEROS {
        return vec2f(given, 1.0);
    }
    let span = last + 2.0 * MARGIN;
    var place = given;
    var direction = 1.0;
    if REFLECTS && span > 0.0 {
        let phase = fmod_f32(abs_f32(place + MARGIN), 2.0 * span);
        direction = select(1.0, -1.0, (place + MARGIN < 0.0) == (phase < span));
        place = select(2.0 * span - phase, phase, phase < span) - MARGIN;
    }
    return vec2f(minimum_f32(maximum_f32(place, 0.0), last), select(0.0, direction, place > 0.0 && place < last));
}

// The weight of one of the four taps, which the point lies `past`, and its derivative.
fn cubic(past: f32, tap: u32) -> vec2f {
    let side = select(1.0, -1.0, tap > 1u);
    let d = side * past;
    let near = vec2f(((SHARPNESS + 2.0) * d - (SHARPNESS + 3.0)) * d * d + 1.0, (3.0 * (SHARPNESS + 2.0) * d - 2.0 * (SHARPNESS + 3.0)) * d);
    let far = SHARPNESS * (d - 2.0) * vec2f((d - 1.0) * (d - 2.0), 3.0 * d - 4.0);
    return select(far, near, tap == 1u || tap == 2u) * vec2f(1.0, side);
}

fn axis_taps(coordinate: f32, size: u32) -> AxisTaps {
    let last = f32(size - 1u);
    let scale = 0.5 * last + MARGIN;
    let place = coordinate * scale + 0.5 * last;
    let inside = brought_inside(place, last);
    var taps: AxisTaps;
    @unroll for (var tap = 0u; tap < TAPS; tap++) {
        var at = round_f32(inside.x);
        var weight = vec2f(select(1.0, place, is_nan(place)), 0.0);
        if TAPS == 2u {
            let fraction = inside.x - floor_f32(inside.x);
            at = floor_f32(inside.x) + f32(tap);
            weight = select(vec2f(fraction, inside.y), vec2f(1.0 - fraction, -inside.y), tap == 0u);
        } else if TAPS == 4u {
            at = brought_inside(floor_f32(place) + (f32(tap) - 1.0), last).x;
            weight = cubic(place - floor_f32(place) - (f32(tap) - 1.0), tap);
        }
        // A NaN reads the first pixel, and spoils the result by its weight.
        taps.pixels[tap] = select(min(i32_from_f32(at), i32(size - 1u)), -1, lt_f32(at, 0.0) + lt_f32(last, at) > 0);
        // Fast math would turn (1 − f) · x into x − f · x, which is NaN for an infinite pixel.
        taps.weights[tap] = sealed(weight.x);
        taps.derivatives[tap] = weight.y * scale;
    }
    return taps;
}

fn taps_around(example: u32, point: u32) -> array<AxisTaps, AXES> {
    var taps: array<AxisTaps, AXES>;
    @unroll for (var axis = 0u; axis < AXES; axis++) {
        taps[axis] = axis_taps(coordinates[address(params.coordinates, example, point, axis)], params.sizes[axis]);
    }
    return taps;
}

// One of ALL_TAPS. The digits of `index` choose one along each axis.
fn joint_tap(taps: ptr<function, array<AxisTaps, AXES>>, index: u32) -> Tap {
    var tap = Tap(0u, true, 1.0, array<f32, AXES>());
    var digits = index;
    var stride = 1u;
    @unroll for (var axis = 0u; axis < AXES; axis++) {
        let own = digits % TAPS;
        let pixel = (*taps)[axis].pixels[own];
        let weight = (*taps)[axis].weights[own];
        tap.pixel += u32(max(pixel, 0)) * stride;
        tap.is_inside = tap.is_inside && pixel >= 0;
        @unroll for (var other = 0u; other < AXES; other++) {
            tap.derivatives[other] = select(tap.derivatives[other] * weight, tap.weight * (*taps)[axis].derivatives[own], other == axis);
        }
        tap.weight *= weight;
        digits /= TAPS;
        stride *= params.sizes[axis];
    }
    return tap;
}

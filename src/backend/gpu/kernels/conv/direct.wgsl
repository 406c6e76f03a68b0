// One phase of a thin convolution. A thread sums four channels of one strip. The other array is
// the weight, as [taps, source channels, all channels].

fn position_of(repeat: u32, pixel: u32) -> u32 {
    @if(IS_PLACED) {
        let of_repeat = dot(digits_of(repeat, params.placement.matrices.sizes, AXES), params.placement.matrices.strides);
        return params.placement.offset + of_repeat + dot(digits_of(pixel, params.placement.rows.sizes, 4u), params.placement.rows.strides);
    } @else {
        return pixel * params.source.all_channels;
    }
}

fn store(position: u32, channel: u32, sums: vec4f) {
    @if(HAS_VEC4S) {
        run_epilogue(position + channel, channel, sums, prefetch(position + channel, channel));
    } @else {
        for (var i = 0u; i < min(4u, params.source.all_channels - channel); i++) {
            run_epilogue(position + channel + i, channel + i, lane_of(sums, i), Prefetched());
        }
    }
}

// A transposed convolution has no term for a tap outside the source. The main loop multiplies a zero there, which
// is the same unless the weight is not finite.
fn sums_inside(pixel: u32, first_weight: u32, channel: u32) -> vec4f {
    let corner = source_pixel_site(source_pixel_digits(pixel));
    var sums = vec4f();
    var tap = vec4u();
    for (var done = 0u; done < params.tap_count; done++) {
        let site = corner + source_tap_site(vec4u(tap.yzw, 0u));
        let weights = first_weight + dot(tap, params.taps.strides);
        for (var c = 0u; c < select(0u, params.source.channels.x, source_is_inside(site)); c++) {
            let lane = select(0u, c % 4u, READS_FOUR_CHANNELS);
            var values = source_at(site, group_starts(channel) + c - lane);
            @if(READS_FOUR_CHANNELS) { values = vec4f(lane_of(values, lane)); }
            sums = fma(other_at(weights + c * params.source.all_channels, channel), values, sums);
        }
        tap = add_digits(tap, vec4u(0u, 0u, 0u, 1u), params.taps.sizes, AXES);
    }
    return sums;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let sizes = vec4u(1u, 1u, params.source.strips, div_ceil(params.source.all_channels, 4u));
    let own = digits_of(global_index(grid, thread), sizes, 3u);
    let repeat = own.y;
    let channel = 4u * own.w;
    if repeat >= params.repeat_count {
        return;
    }
    let strip = strip_at(own.z);
    let starts = group_starts(channel);
    var first_weight = params.first_weight;
    @if(IS_PLACED) { first_weight += dot(digits_of(repeat, params.repeats.sizes, AXES), params.repeats.strides); }

    var sums: array<vec4f, PIXELS>;
    let terms = params.source.channels.x;
    let pitch = params.source.all_channels;
    var tap = vec4u();
    for (var done = 0u; done < params.tap_count; done += LINE) {
        let site = source_tap_site(vec4u(tap.yzw, 0u));
        let weights = first_weight + dot(tap, params.taps.strides);
        @if(READS_FOUR_CHANNELS) {
            for (var c = 0u; c < terms; c += 4u) {
                var block: mat4x4f;
                @unroll for (var i = 0u; i < 4u; i++) { block[i] = other_at(weights + (c + i) * pitch, channel); }
                let values = span_of(strip, site, starts + c);
                @unroll for (var p = 0u; p < PIXELS; p++) { sums[p] += block * values[p]; }
            }
        } @else {
            for (var c = 0u; c < select(1u, terms, LINE == 1u); c++) {
                var values = span_of(strip, site, starts + c);
                @unroll for (var t = 0u; t < LINE; t++) {
                    let weight = other_at(weights + c * pitch + t * params.taps.strides.w, channel);
                    @unroll for (var p = 0u; p < PIXELS; p++) { sums[p] = fma(weight, values[place_in_span(p, t)], sums[p]); }
                }
            }
        }
        tap = add_digits(tap, vec4u(0u, 0u, 0u, LINE), params.taps.sizes, AXES);
    }
    @unroll for (var p = 0u; p < PIXELS; p++) {
        if p < strip.pixels {
            @if(IS_TRANSPOSED) {
                if any((bitcast<vec4u>(sums[p]) & vec4u(~SIGN_BIT)) > vec4u(infinity_bits())) {
                    sums[p] = sums_inside(strip.first_pixel + p, first_weight, channel);
                }
            }
            store(position_of(repeat, strip.first_pixel + p), channel, sums[p]);
        }
    }
}

// One phase of a thin convolution. A thread sums four channels of PIXELS neighbouring pixels. The other
// array is the weight, as [taps, source channels, all channels].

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

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let sizes = vec4u(1u, 1u, div_ceil(params.source.pixels, PIXELS), div_ceil(params.source.all_channels, 4u));
    let own = digits_of(global_index(grid, thread), sizes, 3u);
    let repeat = own.y;
    let first_pixel = PIXELS * own.z;
    let channel = 4u * own.w;
    if repeat >= params.repeat_count {
        return;
    }
    let starts = group_starts(channel);
    let first_weight = params.first_weight + dot(digits_of(repeat, params.repeats.sizes, AXES), params.repeats.strides);
    var pixels: array<vec4u, PIXELS>;
    @unroll for (var p = 0u; p < PIXELS; p++) {
        pixels[p] = source_pixel_site(source_pixel_digits(min(first_pixel + p, params.source.pixels - 1u)));
    }

    var sums: array<vec4f, PIXELS>;
    let terms = params.source.channels.x;
    let pitch = params.source.all_channels;
    for (var tap = 0u; tap < params.tap_count; tap++) {
        let digits = digits_of(tap, params.taps.sizes, AXES);
        let site = source_tap_site(vec4u(digits.yzw, 0u));
        let weights = first_weight + dot(digits, params.taps.strides);
        @if(READS_FOUR_CHANNELS) {
            for (var c = 0u; c < terms; c += 4u) {
                var block: mat4x4f;
                @unroll for (var i = 0u; i < 4u; i++) { block[i] = other_at(weights + (c + i) * pitch, channel); }
                @unroll for (var p = 0u; p < PIXELS; p++) { sums[p] += block * source_at(pixels[p] + site, starts + c); }
            }
        } @else {
            for (var c = 0u; c < terms; c++) {
                let weight = other_at(weights + c * pitch, channel);
                @unroll for (var p = 0u; p < PIXELS; p++) { sums[p] = fma(weight, source_at(pixels[p] + site, starts + c), sums[p]); }
            }
        }
    }
    @unroll for (var p = 0u; p < PIXELS; p++) {
        if first_pixel + p < params.source.pixels {
            store(position_of(repeat, first_pixel + p), channel, sums[p]);
        }
    }
}

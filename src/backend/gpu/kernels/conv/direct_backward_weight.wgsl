// Partial sums [splits, all channels, columns] of a thin convolution's weight gradient, where a column is a
// tap and an input channel. The other array is the output's gradient. A thread sums some LINES for four of its
// channels. The splits take the strips in turn, so that neighbouring threads read neighbouring windows.

const COLUMNS = LINES * LINE;

@group(0) @binding(100) var<storage, read_write> partials: array<f32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let channels = params.source.all_channels;
    let sizes = vec4u(1u, 1u, div_ceil(params.columns, COLUMNS), div_ceil(channels, 4u));
    let own = digits_of(global_index(grid, thread), sizes, 3u);
    let split = own.y;
    let first_column = COLUMNS * own.z;
    let channel = 4u * own.w;
    if split >= params.splits {
        return;
    }
    let starts = group_starts(channel);
    var taps: array<vec4u, LINES>;
    @unroll for (var line = 0u; line < LINES; line++) {
        taps[line] = source_tap_site(source_tap_digits(min(first_column + line * LINE, params.columns - LINE)));
    }

    var sums: array<vec4f, COLUMNS>;
    for (var index = split; index < params.source.strips; index += params.splits) {
        let strip = strip_at(index);
        var grads: array<vec4f, PIXELS>;
        @unroll for (var p = 0u; p < PIXELS; p++) {
            grads[p] = other_at(params.grad_offset + (strip.first_pixel + min(p, strip.pixels - 1u)) * channels, channel);
        }
        @unroll for (var line = 0u; line < LINES; line++) {
            var values = span_of(strip, taps[line], starts);
            @unroll for (var p = 0u; p < PIXELS; p++) {
                if p < strip.pixels {
                    @unroll for (var t = 0u; t < LINE; t++) {
                        sums[line * LINE + t] = fma(grads[p], values[place_in_span(p, t)], sums[line * LINE + t]);
                    }
                }
            }
        }
    }
    @unroll for (var lane = 0u; lane < 4u; lane++) {
        @unroll for (var j = 0u; j < COLUMNS; j++) {
            if channel + lane < channels && first_column + j < params.columns {
                partials[(split * channels + channel + lane) * params.columns + first_column + j] = sums[j][lane];
            }
        }
    }
}

// Partial sums [splits, all channels, columns] of a thin convolution's weight gradient, where a column is a
// tap and an input channel. The other array is the output's gradient. A thread sums COLUMNS for four of its
// channels. The splits take the pixels in turn, so that neighbouring threads read neighbouring windows.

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
    var taps: array<vec4u, COLUMNS>;
    @unroll for (var j = 0u; j < COLUMNS; j++) {
        taps[j] = source_tap_site(source_tap_digits(min(first_column + j, params.columns - 1u)));
    }

    var sums: array<vec4f, COLUMNS>;
    for (var pixel = split; pixel < params.source.pixels; pixel += params.splits) {
        let grad = other_at(params.grad_offset + pixel * channels, channel);
        let site = source_pixel_site(source_pixel_digits(pixel));
        @unroll for (var j = 0u; j < COLUMNS; j++) { sums[j] = fma(grad, source_at(site + taps[j], starts), sums[j]); }
    }
    @unroll for (var lane = 0u; lane < 4u; lane++) {
        @unroll for (var j = 0u; j < COLUMNS; j++) {
            if channel + lane < channels && first_column + j < params.columns {
                partials[(split * channels + channel + lane) * params.columns + first_column + j] = sums[j][lane];
            }
        }
    }
}

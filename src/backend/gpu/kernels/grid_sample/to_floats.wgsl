// Turns the fixed-point sums into the image's gradient. A channel with a term that was not finite is all NaN.

@group(0) @binding(1) var<storage, read> sums: array<Long>;
@group(0) @binding(2) var<storage, read> largest: array<f32>;
@group(0) @binding(100) var<storage, read_write> results: array<f32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.threads {
        return;
    }
    let bound = largest[address(params.extra, index / params.channels / params.sizes.w, 0u, index % params.channels)];
    results[index] = only_if(is_finite(bound), rescaled(f32_from_i64(sums[index]), -i32(params.fraction_bits), unit_exponent(bound)));
}

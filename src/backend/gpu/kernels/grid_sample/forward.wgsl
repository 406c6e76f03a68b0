// A thread interpolates one channel at one point.

@group(0) @binding(2) var<storage, read> image: array<f32>;
@group(0) @binding(100) var<storage, read_write> results: array<f32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.threads {
        return;
    }
    let channel = index % params.channels;
    let point = index / params.channels % params.points;
    let example = index / params.channels / params.points;
    var taps = taps_around(example, point);
    var sum = 0.0;
    @unroll for (var i = 0u; i < ALL_TAPS; i++) {
        let tap = joint_tap(&taps, i);
        sum += tap.weight * select(0.0, image[address(params.source, example, tap.pixel, channel)], tap.is_inside);
    }
    results[index] = sum;
}

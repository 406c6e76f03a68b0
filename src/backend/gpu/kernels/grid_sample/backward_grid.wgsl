// A thread finds the gradient of one point's coordinates, over all the channels.

@group(0) @binding(2) var<storage, read> image: array<f32>;
@group(0) @binding(3) var<storage, read> gradients: array<f32>;
@group(0) @binding(100) var<storage, read_write> results: array<f32>;

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let index = global_index(grid, thread);
    if index >= params.threads {
        return;
    }
    let point = index % params.points;
    let example = index / params.points;
    var taps = taps_around(example, point);
    var pulls: array<f32, ALL_TAPS>;
    for (var channel = 0u; channel < params.channels; channel++) {
        let gradient = gradients[address(params.extra, example, point, channel)];
        @unroll for (var i = 0u; i < ALL_TAPS; i++) {
            let tap = joint_tap(&taps, i);
            pulls[i] += gradient * select(0.0, image[address(params.source, example, tap.pixel, channel)], tap.is_inside);
        }
    }
    @unroll for (var axis = 0u; axis < AXES; axis++) {
        var sum = 0.0;
        @unroll for (var i = 0u; i < ALL_TAPS; i++) {
            sum += pulls[i] * joint_tap(&taps, i).derivatives[axis];
        }
        results[index * AXES + axis] = sum;
    }
}

// A thread adds the gradient of one channel at one point to the pixels around it.

@group(0) @binding(2) var<storage, read> gradients: array<f32>;
@group(0) @binding(3) var<storage, read> largest: array<f32>;
// The low and the high word of each.
@group(0) @binding(100) var<storage, read_write> sums: array<atomic<u32>>;

// Whichever thread makes the low word wrap around carries that, so the total is exact.
fn add_to_sum(at: u32, term: Long) {
    var high = term.y;
    if term.x != 0u {
        high += u32(atomicAdd(&sums[2u * at], term.x) > ~term.x);
    }
    if high != 0u {
        atomicAdd(&sums[2u * at + 1u], high);
    }
}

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
    let unit = unit_exponent(largest[address(params.extra, example, 0u, channel)]);
    let gradient = rescaled(gradients[address(params.source, example, point, channel)], -unit, i32(params.fraction_bits));
    @unroll for (var i = 0u; i < ALL_TAPS; i++) {
        let tap = joint_tap(&taps, i);
        if tap.is_inside {
            add_to_sum((example * params.sizes.w + tap.pixel) * params.channels + channel, i64_from_f32(gradient * tap.weight));
        }
    }
}

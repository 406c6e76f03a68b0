// squareplus(x) = (x + sqrt(x² + b)) / 2: a smooth ReLU without an exponential.

const THREADS = 256u;

@group(0) @binding(0) var<uniform> b: f32;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read> grad: array<f32>;
@group(0) @binding(3) var<storage, read_write> result: array<f32>;

struct Invocation {
    @builtin(global_invocation_id) id: vec3u,
    @builtin(num_workgroups) groups: vec3u,
}

// The value and the derivative. For negative x the sum would cancel, so it takes another form.
fn squareplus(x: f32) -> vec2f {
    let root = sqrt(x * x + b);
    let value = 0.5 * select(x + root, b / (root - x), x < 0.0);
    return vec2f(value, value / root);
}

// Each thread loops, because a launch has at most 65,535 workgroups along a dimension.
@compute @workgroup_size(THREADS)
fn forward(at: Invocation) {
    for (var i = at.id.x; i < arrayLength(&result); i += at.groups.x * THREADS) {
        result[i] = squareplus(x[i]).x;
    }
}

@compute @workgroup_size(THREADS)
fn backward(at: Invocation) {
    for (var i = at.id.x; i < arrayLength(&result); i += at.groups.x * THREADS) {
        result[i] = grad[i] * squareplus(x[i]).y;
    }
}

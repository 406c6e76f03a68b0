// result = factor · x, from last to first.

@group(0) @binding(0) var<uniform> factor: f32;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> result: array<f32>;

@compute @workgroup_size(64)
fn reverse(@builtin(global_invocation_id) id: vec3u) {
    let count = arrayLength(&result);
    if id.x < count {
        result[id.x] = factor * x[count - 1u - id.x];
    }
}

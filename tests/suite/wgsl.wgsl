// Kernels as a user would write them.

struct Settings {
    width: u32,
    @align(16) shift: i32,
    scale: f32,
}

@group(0) @binding(7) var<uniform> settings: Settings;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> counts: array<atomic<i32>>;
@group(0) @binding(3) var<storage, read> bytes: array<u32>;
@group(0) @binding(4) var<storage, read> vectors: array<vec4f>;

var<workgroup> untouched: f32;

@compute @workgroup_size(32)
fn cube(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&x) {
        y[id.x] = x[id.x] * x[id.x] * x[id.x];
    }
}

// Writes only the upper triangle, and counts what it wrote in each row.
@compute @workgroup_size(4, 2)
fn upper(@builtin(global_invocation_id) id: vec3u) {
    let place = id.y * settings.width + id.x;
    if id.x < settings.width && id.x >= id.y && place < arrayLength(&x) {
        y[place] = settings.scale * x[place] + f32(settings.shift) + untouched;
        atomicAdd(&counts[id.y], 1);
    }
}

@compute @workgroup_size(1)
fn lengths() {
    y[0] = f32(arrayLength(&bytes));
    y[1] = f32(bytes[1] & 0xffu) + vectors[arrayLength(&vectors) - 1u].w;
}

@compute @workgroup_size(4096)
fn too_wide() {
    y[0] = x[0];
}

// The first output of a kernel that works in vec4s of columns. It holds DTYPE, which is f32 unless
// each vec4 is one vector in memory.

@if(STORES_VECTORS) {
    @group(0) @binding(100) var<storage, read_write> output: array<vec4_DTYPE>;

    fn store_vec4(row: u32, column: u32, values: vec4f) {
        if column < params.width {
            output[(row * params.width + column) / 4u] = round_vec4_DTYPE(values);
        }
    }
} @else {
    @group(0) @binding(100) var<storage, read_write> output: array<f32>;

    fn store_vec4(row: u32, column: u32, values: vec4f) {
        for (var lane = 0u; lane < 4u && column + lane < params.width; lane++) {
            output[row * params.width + column + lane] = lane_of(values, lane);
        }
    }
}

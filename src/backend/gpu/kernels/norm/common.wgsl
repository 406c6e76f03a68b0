// What the norms' kernels share. A layer norm SUBTRACTS_MEAN from each row of `x`, and an RMS norm does
// not.

// A row's mean is kept relative to its first value, so that one far from zero loses nothing.
fn origin_of(row: u32) -> f32 {
    @if(SUBTRACTS_MEAN) { return x_at(row, 0u); } @else { return 0.0; }
}

fn centered(row: u32, column: u32, origin: f32, mean: f32) -> vec4f {
    let values = x_vec4(row, column);
    @if(SUBTRACTS_MEAN) {
        // The integer addition keeps a driver from summing the origin and the mean first.
        return bitcast<vec4f>(bitcast<vec4u>(values - origin) + params.zero) - mean;
    } @else {
        return values;
    }
}

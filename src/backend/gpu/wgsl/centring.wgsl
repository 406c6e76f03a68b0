// What the norms' kernels share. A layer norm CENTRES each row of `x`, and an RMS norm does not.

@group(0) @binding(1) var<storage, read> x: array<f32>;

// A row's mean is kept relative to its first value, so that one far from zero loses nothing.
fn origin_of(row: u32) -> f32 {
    @if(CENTRES) { return x[at(0u, row, 0u)]; } @else { return 0.0; }
}

fn centred(row: u32, column: u32, origin: f32, mean: f32) -> f32 {
    let value = x[at(0u, row, column)];
    @if(CENTRES) {
        // The integer addition keeps a driver from summing the origin and the mean first.
        return bitcast<f32>(bitcast<u32>(value - origin) + params.zero) - mean;
    } @else {
        return value;
    }
}

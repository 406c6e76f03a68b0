// Part of both kernels for the inclusive scan of each row, by REDUCER. A row is cut into chunks. If there are
// several, a first dispatch writes only their TOTALS; these are scanned in turn, and the last dispatch CARRIES
// them into the later chunks.

@group(0) @binding(1) var<storage, read> input: array<Stored>;
@if(CARRIES) {
    @group(0) @binding(2) var<storage, read> scanned_totals: array<Value>;
}
@group(0) @binding(100) var<storage, read_write> output: array<Output>;

// What comes before the chunk with this number.
fn carry_of(chunk: u32, coord: Coord) -> Value {
    @if(CARRIES) {
        if coord.index > 0u {
            return scanned_totals[chunk - params.rows.inner];
        }
    }
    return identity();
}

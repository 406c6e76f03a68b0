// How the main loops store C, LANES columns at a time. `shader/program` writes the rest:
//
//   ahead_of(position, column) -> Ahead      starts the epilogue's own loads, if READS_AHEAD
//   finish(position, column, sums, ahead)    runs the epilogue, and stores its outputs

// C_QUADS says that the rows of C are whole vec4s.
@if(C_QUADS) { alias Sums = vec4f; } @else { alias Sums = f32; }

// With k split, C is [splits, matrices, m, n], and `part` counts over the first two.
fn position_in_c(part: u32, row: u32, column: u32) -> u32 {
    return (part * params.m + row) * params.n + column;
}

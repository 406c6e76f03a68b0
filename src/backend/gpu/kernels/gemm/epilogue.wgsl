// How the main loops store C, LANES columns at a time. `shader/program` writes the rest:
//
//   prefetch(position, column) -> Prefetched          starts the epilogue's own loads, if PREFETCHES
//   run_epilogue(position, column, sums, prefetched)  runs the program, and stores its outputs

// C_VEC4S says that the rows of C are whole vec4s.
@if(C_VEC4S) { alias Sums = vec4f; } @else { alias Sums = f32; }

// With k split, C is [splits, matrices, m, n], and `part` counts over the first two.
fn position_in_c(part: u32, row: u32, column: u32) -> u32 {
    @if(IS_PLACED) {
        let of_matrix = dot(digits_of(part, params.placement.matrices.sizes, 4u), params.placement.matrices.strides);
        let of_row = dot(digits_of(row, params.placement.rows.sizes, 4u), params.placement.rows.strides);
        return params.placement.offset + of_matrix + of_row + column;
    } @else {
        return (part * params.m + row) * params.n + column;
    }
}

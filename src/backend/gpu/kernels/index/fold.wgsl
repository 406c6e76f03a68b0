// Sums overlapping windows. The input has two axes, one for windows and one for taps, and its
// element (a, b) belongs to position a · spacings.x + b · spacings.y of the output's row. The first
// is the shorter, which bounds the loop; the rows run along the second.

@group(0) @binding(1) var<storage, read> input: array<STORED>;
@group(0) @binding(100) var<storage, read_write> output: array<f32>;

fn value_at(at: u32) -> f32 { return ELEMENT; }

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let position = global_index(grid, thread);
    if position >= params.rows.count * params.row_len {
        return;
    }
    let coord = locate(position, params.row_len);
    var sum = 0.0;
    for (var a = 0u; a < params.lengths.x && a * params.spacings.x <= coord.index; a++) {
        let rest = coord.index - a * params.spacings.x;
        let b = rest / params.spacings.y;
        if b * params.spacings.y == rest && b < params.lengths.y {
            sum += value_at(address(coord, b) + a * params.short_stride);
        }
    }
    output[position] = sum;
}

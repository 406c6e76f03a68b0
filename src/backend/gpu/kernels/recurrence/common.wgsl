// A thread takes one hidden unit of one example, at one position.

// The latest matmul's product.
@group(0) @binding(1) var<storage, read> projected: array<f32>;

// Where a unit's first value lies, among rows that have `parts` values for each unit, a part at a time.
fn first_part(unit: u32, parts: u32) -> u32 {
    let column = unit % params.hidden;
    return (unit - column) * parts + column;
}

// The same, in a matrix with such rows for each position.
fn first_part_at_position(unit: u32, parts: u32) -> u32 {
    return first_part(params.position * params.units + unit, parts);
}

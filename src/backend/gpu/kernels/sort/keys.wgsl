// Part of every sort. A key is a signed integer, and keys sort in ascending order. `key_of` makes one of what is
// `Stored`.

@group(0) @binding(1) var<storage, read> input: array<Stored>;

fn key_at(coord: Coord, index: u32) -> Value {
    return key_of(input[address(coord, index)]) ^ Value(params.inversion);
}

// That of a row's first element.
fn start_of(row: u32) -> Coord {
    return locate(row, 1u);
}

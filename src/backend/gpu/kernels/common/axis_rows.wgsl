// Part of the kernels that work on rows along one axis. A thread owns one element of a dense array
// `[outer, row_len, inner]`. `params.rows` is an `AxisRows`, and `params.axes` leads from the number of
// a row to its start in up to two views.

struct Coord {
    row: u32,
    index: u32,
    starts: vec2u,
}

fn locate(position: u32, row_len: u32) -> Coord {
    let inner = params.rows.inner;
    let row = position / inner / row_len * inner + position % inner;
    let starts = vec2u(params.rows.offset, 0u) + distances(row, 0u, params.rows.rank);
    return Coord(row, position / inner % row_len, starts);
}

// The address of element `index` of the row, in the first view.
fn address(coord: Coord, index: u32) -> u32 {
    return coord.starts.x + index * params.rows.stride;
}

// The same in a dense array whose rows have this length.
fn dense_address(coord: Coord, index: u32, row_len: u32) -> u32 {
    let inner = params.rows.inner;
    return (coord.row / inner * row_len + index) * inner + coord.row % inner;
}

// Part of the kernels that work on lines along one axis. A thread owns one place of one line of a
// dense array `[outer, places, inner]`. `params.rows` is a `Lines`, and `params.axes` leads from
// the number of a line to its start in up to two views.

struct Spot {
    line: u32,
    place: u32,
    starts: vec2u,
}

fn locate(position: u32, places: u32) -> Spot {
    let inner = params.rows.inner;
    let line = position / inner / places * inner + position % inner;
    let starts = vec2u(params.rows.offset, 0u) + distances(line, 0u, params.rows.rank);
    return Spot(line, position / inner % places, starts);
}

// Where the first view holds a place of the spot's line.
fn address(spot: Spot, place: u32) -> u32 {
    return spot.starts.x + place * params.rows.stride;
}

// Where a dense array with this many places holds it.
fn dense_address(spot: Spot, place: u32, places: u32) -> u32 {
    let inner = params.rows.inner;
    return (spot.line / inner * places + place) * inner + spot.line % inner;
}

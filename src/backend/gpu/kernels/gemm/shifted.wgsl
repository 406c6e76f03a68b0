// The loader of vec8s for halves in rows that start anywhere, as those of odd length do. It fetches the
// aligned words around a vec8, and shifts them only once they have arrived. A cursor is an address.

@group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4u>;

alias NAME_Vec8 = array<vec4u, 2>;
alias NAME_Cursor = u32;
alias NAME_Row = u32;

fn NAME_start(batch_offset: u32) -> u32 { return params.NAME.offset + batch_offset; }

fn NAME_advance(at: u32, distance: vec2u) -> u32 {
    return at + dot(distance, select(vec2u(1u, params.NAME.k_stride), vec2u(params.NAME.outer_stride, 1u), NAME_is_k_major));
}

fn NAME_vec8_cursor(corner: u32, at: vec2u) -> u32 { return NAME_advance(corner, at); }
fn NAME_next_k_tile(cursor: u32, depth: u32) -> u32 { return NAME_advance(cursor, vec2u(0u, depth)); }
fn NAME_row(cursor: u32, distance: vec2u) -> u32 { return 0u; }

fn NAME_load_vec8(cursor: u32, row: u32, distance: vec2u) -> NAME_Vec8 {
    let at = min(vec2u(NAME_advance(cursor, distance) / 8u) + vec2u(0u, 1u), vec2u(params.NAME.last / 8u));
    return NAME_Vec8(NAME[at.x], NAME[at.y]);
}

// k-tiles are whole vec8s deep, so the shift is the same in all.
fn NAME_halves(loaded: NAME_Vec8, cursor: u32, distance: vec2u) -> vec4u {
    let shift = NAME_advance(cursor, distance);
    let low = select(loaded[0], vec4u(loaded[0].zw, loaded[1].xy), (shift & 4u) != 0u);
    let high = select(loaded[1].xy, loaded[1].zw, (shift & 4u) != 0u);
    let words = select(low, vec4u(low.yzw, high.x), (shift & 2u) != 0u);
    let next = vec4u(words.yzw, select(high.x, high.y, (shift & 2u) != 0u));
    return select(words, (words >> vec4u(16u)) | (next << vec4u(16u)), (shift & 1u) != 0u);
}

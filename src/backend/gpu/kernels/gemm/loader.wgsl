// How the main loops get their operands. They know no strides and no buffers.
//
// A value's coordinates are vec2u(outer, k), where `outer` is a row of A or a column of B. A loader is
// included once for each operand that uses it, with `a` or `b` for NAME. It is given `params.NAME`, the
// flag `NAME_is_k_major`, and `NAME_binding`, the first of its buffers. It declares:
//
//   NAME_Cursor                       any type that stands for a position
//   NAME_start(batch_offset)          the cursor at (0, 0) of the matrix that its batch strides lead to
//   NAME_advance(cursor, distance)    that cursor, moved by coordinates
//
// and, for the `Access` that it was bound with:
//
//   NAME_load(cursor) -> f32          one value, which is inside the operand
//   NAME_load_vec4(cursor) -> vec4f   four: along k if it is k-major, else along `outer`
//
//   NAME_vec8_cursor(corner, at)      a cursor for what follows, from a k-tile's corner and an offset in it
//   NAME_row(cursor, distance)        a NAME_Row: whatever it can find once, for that offset in all k-tiles
//   NAME_load_vec8(cursor, row, distance)
//                                     a NAME_Vec8, with eight halves from elsewhere in the same k-tile
//   NAME_halves(vec8, cursor, distance)
//                                     those as a vec4u. The cursor has moved on to the next k-tile
//   NAME_next_k_tile(cursor, depth)   the same offset in the next k-tile
//
// A vector starts at a multiple of its length, and may lie past the operand's edges. Its values there
// are ignored, but it must not read outside a buffer: these shaders run without bounds checks.

const SIDE_A = 0u;
const SIDE_B = 1u;
const IS_K_MAJOR = vec2(a_is_k_major, b_is_k_major);

struct Cursors {
    a: a_Cursor,
    b: b_Cursor,
}

// At row `outer.x` of A and column `outer.y` of B.
fn cursors_at(batch_offsets: vec2u, outer: vec2u, k: u32) -> Cursors {
    return Cursors(a_advance(a_start(batch_offsets.x), vec2u(outer.x, k)), b_advance(b_start(batch_offsets.y), vec2u(outer.y, k)));
}

// Moves one side's cursor.
fn advance(side: u32, cursors: Cursors, distance: vec2u) -> Cursors {
    if side == SIDE_A {
        return Cursors(a_advance(cursors.a, distance), cursors.b);
    }
    return Cursors(cursors.a, b_advance(cursors.b, distance));
}

@if(LOADS_VEC4) {
    fn load_vec4(side: u32, cursors: Cursors) -> vec4f {
        if side == SIDE_A {
            return a_load_vec4(cursors.a);
        }
        return b_load_vec4(cursors.b);
    }
}

// Reads A and B where they lie, as f32. A_HALVES says that A holds f16, and A_QUADS that it is read in
// aligned quads. Likewise for B.

fn half_of(word: u32, at: u32) -> f32 {
    return unpack_f16(word >> (at % 2u * 16u));
}

// Four values `stride` apart. Past `last`, the end of the buffer, they are some others.
fn load_quad(side: u32, at: u32, stride: u32, last: u32) -> vec4f {
    if side == SIDE_A {
        return quad_of_a(at, stride, last);
    }
    return quad_of_b(at, stride, last);
}

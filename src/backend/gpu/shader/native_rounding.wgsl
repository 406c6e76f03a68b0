// In a program, this takes the place of the one in `scalar/dtypes.wgsl` where the driver rounds as
// IEEE 754 does. Without the addition of a zero that it cannot see, it would cancel the two conversions.
fn narrow_f16(x: f32) -> f32 { return unpack_f16(pack_f16(x) + word(0u)); }

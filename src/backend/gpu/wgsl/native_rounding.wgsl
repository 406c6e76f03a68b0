// Takes the place of the one in `scalar/dtypes.wgsl`, where the driver rounds as IEEE 754 does.
fn narrow_f16(x: f32) -> f32 { return unpack_f16(pack_f16(x)); }

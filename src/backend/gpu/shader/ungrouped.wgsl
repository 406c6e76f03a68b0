// These take the place of those in `scalar/float.wgsl` on DX12. FXC regroups the sums and products within
// one op by what else the shader holds, so the last bits would depend on what was fused.
fn add_f32(a: f32, b: f32) -> f32 { return from_bits(opaque_bits(bitcast<u32>(a + b))); }
fn sub_f32(a: f32, b: f32) -> f32 { return from_bits(opaque_bits(bitcast<u32>(a - b))); }
fn mul_f32(a: f32, b: f32) -> f32 { return from_bits(opaque_bits(bitcast<u32>(a * b))); }

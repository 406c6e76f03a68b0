// These take the place of `scalar/guarded.wgsl` where the hardware's own instructions are known to give
// IEEE 754's results at zero, infinity and NaN.
fn infinity_bits() -> u32 { return INFINITY_BITS; }
fn guarded_recip(x: f32) -> f32 { return 1.0 / x; }
fn guarded_div(a: f32, b: f32) -> f32 { return a / b; }
fn guarded_sqrt(x: f32) -> f32 { return sqrt(x); }
fn guarded_rsqrt(x: f32) -> f32 { return inverseSqrt(x); }
fn guarded_pack(x: vec2f) -> u32 { return pack2x16float(x); }
fn guarded_f16_overflow(x: vec4f) -> vec4f { return x; }
fn guarded_exp(x: f32) -> f32 { return exp(x); }
fn guarded_log(x: f32) -> f32 { return log(x); }

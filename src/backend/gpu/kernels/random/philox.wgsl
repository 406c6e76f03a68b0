// What the kernels that draw many values add to the Philox of `scalar/variates.wgsl`.

// One instruction if the adapter HAS_U64, and otherwise about ten.
fn philox_product(a: u32, b: u32) -> vec2u {
    @if(HAS_U64) {
        let product = u64(a) * u64(b);
        return vec2u(u32(product), u32(product >> 32u));
    } @else {
        return wide_product(a, b);
    }
}

// 1 for each of a counter's four values that dropout keeps, and 0 for the others.
fn kept_by(bits: vec4u, threshold: u32) -> vec4u {
    return vec4u((bits >> vec4u(8u)) >= vec4u(threshold));
}

// Addresses, and the units of the fixed-point sums.

// `view` has three strides and an offset.
fn address(view: vec4u, example: u32, row: u32, column: u32) -> u32 {
    return dot(view, vec4u(example, row, column, 1u));
}

// A channel's gradients are under four times two to this power.
fn unit_exponent(largest: f32) -> i32 {
    return clamp(i32(magnitude_bits(largest) >> 23u) - 127, -126, 126);
}

// No compiler can regroup a product across this.
fn sealed(x: f32) -> f32 {
    return bitcast<f32>(opaque_bits(bitcast<u32>(x)));
}

// The two powers are kept apart, since their product may be out of range.
fn rescaled(x: f32, first: i32, second: i32) -> f32 {
    return sealed(x * power_of_two(first)) * power_of_two(second);
}

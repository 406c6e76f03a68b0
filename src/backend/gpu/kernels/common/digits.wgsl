// The coordinates of a row-major `position` among the last `count` of `sizes`. That is a constant
// wherever this is called. The first coordinate takes whatever is left.
fn digits_of(position: u32, sizes: vec4u, count: u32) -> vec4u {
    var digits = vec4u(0u, 0u, 0u, position);
    @unroll for (var back = 1u; back < 4u; back++) {
        if back < count {
            digits[3u - back] = digits[4u - back] / sizes[4u - back];
            digits[4u - back] -= digits[3u - back] * sizes[4u - back];
        }
    }
    return digits;
}

// The digits of the sum of two positions, without dividing.
fn add_digits(a: vec4u, b: vec4u, sizes: vec4u, count: u32) -> vec4u {
    var sum = a + b;
    @unroll for (var back = 1u; back < 4u; back++) {
        if back < count {
            let carries = sum[4u - back] >= sizes[4u - back];
            sum[4u - back] -= select(0u, sizes[4u - back], carries);
            sum[3u - back] += u32(carries);
        }
    }
    return sum;
}

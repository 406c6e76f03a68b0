// Addressing in `params.NAME.sites`. A site is a vec4u: three spatial coordinates, and an address. That
// of a value is the sum of its pixel's and its tap's. Negative coordinates wrap around, to beyond any size.

fn NAME_pixel_digits(pixel: u32) -> vec4u { return digits_of(pixel, params.NAME.sites.pixels.sizes, PIXEL_DIGITS); }
// A tap counts over the channels too.
fn NAME_tap_digits(tap: u32) -> vec4u { return digits_of(tap, params.NAME.sites.taps.sizes, TAP_DIGITS); }

fn NAME_pixel_site(digits: vec4u) -> vec4u {
    let coordinates = params.NAME.sites.origins.xyz + digits.yzw * params.NAME.sites.steps.xyz;
    return vec4u(coordinates, params.NAME.sites.offset + dot(digits, params.NAME.sites.pixels.strides));
}

fn NAME_tap_site(digits: vec4u) -> vec4u {
    return vec4u(digits.xyz * params.NAME.sites.dilations.xyz, dot(digits.xyz, params.NAME.sites.taps.strides.xyz) + digits.w);
}

// Whether it is not in the padding.
fn NAME_is_inside(site: vec4u) -> bool {
    var is_inside = true;
    @unroll for (var axis = 3u - BOUNDED_AXES; axis < 3u; axis++) {
        is_inside &= site[axis] < params.NAME.sites.sizes[axis];
    }
    return is_inside;
}

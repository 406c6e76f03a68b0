// Which heads the tensor cores take, and how they scale them. If HAS_FALLBACK, a head whose rows or columns differ in size by
// more than f16 can hold is left to the tiled kernel.

// In powers of two under the amax.
const MAX_SPREAD = 27u;

@group(0) @binding(FIRST_KERNEL_BINDING) var<storage, read> extremes: array<Extremes>;

fn extremes_of(example: u32, key_head: u32) -> Extremes {
    let first = (example * (params.heads / params.group_size) + key_head) * AMAX_PARTS;
    var found = extremes[first];
    @unroll for (var part = 1u; part < AMAX_PARTS; part++) {
        found = Extremes(max(found.most, extremes[first + part].most), min(found.least, extremes[first + part].least));
    }
    return found;
}

// The gradient may send a head there in the backward pass alone, whose scores then differ in their last bits.
// So does a head whose scores could be so large that this would matter.
fn needs_fallback(found: Extremes) -> bool {
    let exponents = vec4i(found.most >> vec4u(23u)) - 127;
    let bound = exponents[QUERIES] + exponents[KEYS] + i32(magnitude_bits(params.scale * f32(4u * params.key_vec4s)) >> 23u) - 127;
    let is_spread = (found.least >> vec4u(23u)) + MAX_SPREAD < (found.most >> vec4u(23u));
    return HAS_FALLBACK && (any(is_spread | (found.least == vec4u())) || bound > i32(MAX_SCORE_EXPONENT));
}

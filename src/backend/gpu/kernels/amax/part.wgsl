// Vector number INDEX of `amax.wgsl`.

@group(0) @binding(INDEX + 1) var<storage, read> vector_INDEX: array<vec4u>;

fn amax_in_INDEX(span: Span) -> vec4u {
    var amax = vec4u();
    for (var i = 0u; i < VEC4S_EACH; i += 2u) {
        let first = vector_INDEX[address_of(span, i)];
        let second = vector_INDEX[address_of(span, i + 1u)];
        amax = max(amax, max(magnitudes(span, i, first), magnitudes(span, i + 1u, second)));
    }
    return amax;
}

// Vector number INDEX of `peaks.wgsl`.

@group(0) @binding(INDEX + 1) var<storage, read> vector_INDEX: array<vec4u>;

fn peak_in_INDEX(span: Span) -> vec4u {
    var peak = vec4u();
    for (var i = 0u; i < QUADS_EACH; i += 2u) {
        let first = vector_INDEX[address_of(span, i)];
        let second = vector_INDEX[address_of(span, i + 1u)];
        peak = max(peak, max(magnitudes(span, i, first), magnitudes(span, i + 1u, second)));
    }
    return peak;
}

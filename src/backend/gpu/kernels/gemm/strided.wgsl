// One side of `matmul_operands.wgsl`, with A and a, or B and b, for LETTER and NAME.

@if(LETTER_QUADS) {
    @if(LETTER_HALVES) {
        @group(0) @binding(SIDE_LETTER + 1u) var<storage, read> NAME: array<vec2u>;
        fn quad_of_NAME(at: u32, stride: u32, last: u32) -> vec4f { return unpack_quad_f16(NAME[min(at, last) / 4u]); }
    } @else {
        @group(0) @binding(SIDE_LETTER + 1u) var<storage, read> NAME: array<vec4f>;
        fn quad_of_NAME(at: u32, stride: u32, last: u32) -> vec4f { return NAME[min(at, last) / 4u]; }
    }
} @else {
    @if(LETTER_HALVES) {
        @group(0) @binding(SIDE_LETTER + 1u) var<storage, read> NAME: array<u32>;
        fn element_of_NAME(at: u32) -> f32 { return half_of(NAME[at / 2u], at); }
    } @else {
        @group(0) @binding(SIDE_LETTER + 1u) var<storage, read> NAME: array<f32>;
        fn element_of_NAME(at: u32) -> f32 { return NAME[at]; }
    }

    fn quad_of_NAME(at: u32, stride: u32, last: u32) -> vec4f {
        let places = min(at + vec4u(0u, 1u, 2u, 3u) * stride, vec4u(last));
        return vec4f(element_of_NAME(places.x), element_of_NAME(places.y), element_of_NAME(places.z), element_of_NAME(places.w));
    }
}

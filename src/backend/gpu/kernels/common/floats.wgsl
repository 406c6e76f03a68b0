// An input of floats. `NAME_lanes` reads the vec4 that starts at `at`, or else that one value four times.

@if(IN_VEC4S) {
    @group(0) @binding(BINDING) var<storage, read> NAME: array<vec4_DTYPE>;

    fn NAME_lanes(at: u32) -> vec4f { return unpack_vec4_DTYPE(NAME[at / 4u]); }
} @else {
    @group(0) @binding(BINDING) var<storage, read> NAME: array<STORED>;

    fn NAME_lanes(at: u32) -> vec4f { return vec4f(ELEMENT); }
}

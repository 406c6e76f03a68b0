// The loader of an operand that lies in a buffer. A cursor is an address, which loads clamp.

alias NAME_Cursor = u32;

fn NAME_start(batch_offset: u32) -> u32 { return params.NAME.offset + batch_offset; }

fn NAME_advance(at: u32, distance: vec2u) -> u32 {
    return at + dot(distance, vec2u(params.NAME.outer_stride, params.NAME.k_stride));
}

@if(IN_VEC8S) {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4u>;

    // These cursors count in vec8s. Packed operands are contiguous along k within a k-tile only.
    fn NAME_vec8s_to(at: vec2u) -> u32 {
        @if(NAME_is_k_major) {
            return at.x * (params.NAME.outer_stride / 8u) + at.y / 8u;
        } @else {
            return at.y * (params.NAME.k_stride / 8u) + at.x / 8u;
        }
    }

    fn NAME_vec8_cursor(corner: u32, at: vec2u) -> u32 { return corner / 8u + NAME_vec8s_to(at); }
    fn NAME_next_k_tile(cursor: u32, depth: u32) -> u32 { return cursor + params.NAME.k_stride * (depth / 8u); }

    // A distance is the same for all threads, so it needs no register.
    alias NAME_Row = u32;
    fn NAME_row(cursor: u32, distance: vec2u) -> u32 { return 0u; }

    alias NAME_Vec8 = vec4u;
    fn NAME_halves(loaded: vec4u, cursor: u32, distance: vec2u) -> vec4u { return loaded; }

    fn NAME_load_vec8(cursor: u32, row: u32, distance: vec2u) -> vec4u {
        return NAME[min(cursor + NAME_vec8s_to(distance), params.NAME.last / 8u)];
    }
} @else { @if(IN_VEC4S) {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4_DTYPE>;

    fn NAME_load_vec4(at: u32) -> vec4f { return unpack_vec4_DTYPE(NAME[min(at, params.NAME.last) / 4u]); }
} @else {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<STORED>;

    fn NAME_load(at: u32) -> f32 { return ELEMENT; }

    fn NAME_load_vec4(first: u32) -> vec4f {
        let stride = select(params.NAME.outer_stride, params.NAME.k_stride, NAME_is_k_major);
        let at = min(first + vec4u(0u, 1u, 2u, 3u) * stride, vec4u(params.NAME.last));
        return vec4f(NAME_load(at.x), NAME_load(at.y), NAME_load(at.z), NAME_load(at.w));
    }
} }

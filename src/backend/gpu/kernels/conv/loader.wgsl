// The matmul's loader of windows. A vector runs along the channels, which are a multiple of its length.
// A cursor is `outer`, k, and the distance to its matrix.

alias NAME_Cursor = vec3u;

fn NAME_start(batch_offset: u32) -> vec3u { return vec3u(0u, 0u, batch_offset); }
fn NAME_advance(cursor: vec3u, distance: vec2u) -> vec3u { return cursor + vec3u(distance, 0u); }

alias NAME_Row = vec4u;

fn NAME_row(cursor: vec3u, distance: vec2u) -> vec4u {
    @if(NAME_is_k_major) { let site = NAME_pixel_site(cursor.x + distance.x); } @else { let site = NAME_tap_site(cursor.x + distance.x); }
    return site + vec4u(0u, 0u, 0u, cursor.z);
}

fn NAME_k_site(k: u32) -> vec4u {
    @if(NAME_is_k_major) { return NAME_tap_site(k); } @else { return NAME_pixel_site(k); }
}

// The loads are behind branches. A select would wait for its value, long before that is staged.
@if(IN_VEC8S) {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4u>;

    fn NAME_vec8_cursor(corner: vec3u, at: vec2u) -> vec3u { return NAME_advance(corner, at); }
    fn NAME_next_k_tile(cursor: vec3u, depth: u32) -> vec3u { return NAME_advance(cursor, vec2u(0u, depth)); }

    fn NAME_load_vec8(cursor: vec3u, row: vec4u, distance: vec2u) -> vec4u {
        var k = cursor.y + distance.y;
        var plane = 0u;
        var is_before_end = true;
        @if(HAS_LOW_HALVES) {
            // A fragment of high halves comes before each of low ones, so the last may be partly empty.
            plane = k / FRAGMENT_K % 2u * params.NAME.low_distance;
            k = k / (2u * FRAGMENT_K) * FRAGMENT_K + k % FRAGMENT_K;
            is_before_end = k < params.NAME.k;
        }
        let site = row + NAME_k_site(k);
        var halves = vec4u();
        if NAME_is_inside(site) & is_before_end {
            halves = NAME[(min(site.w, params.NAME.last) + plane) / 8u];
        }
        return halves;
    }
} @else {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4_DTYPE>;

    fn NAME_load_vec4(cursor: vec3u) -> vec4f {
        let site = NAME_row(cursor, vec2u()) + NAME_k_site(cursor.y);
        var stored = vec4_DTYPE();
        if NAME_is_inside(site) {
            stored = NAME[min(site.w, params.NAME.last) / 4u];
        }
        return unpack_vec4_DTYPE(stored);
    }
}

// The matmul's loader of windows. Vectors run along the channels, which are a multiple of four. Unless that is
// one of eight, a vec8 is two runs from two sites.

@if(NAME_is_k_major) {
    const NAME_K_DIGITS = TAP_DIGITS;
    fn NAME_k_sizes() -> vec4u { return params.NAME.sites.taps.sizes; }
    fn NAME_k_site(digits: vec4u) -> vec4u { return NAME_tap_site(digits); }
    fn NAME_outer_site(outer: u32) -> vec4u { return NAME_pixel_site(NAME_pixel_digits(outer)); }
} @else {
    const NAME_K_DIGITS = PIXEL_DIGITS;
    fn NAME_k_sizes() -> vec4u { return params.NAME.sites.pixels.sizes; }
    fn NAME_k_site(digits: vec4u) -> vec4u { return NAME_pixel_site(digits); }
    fn NAME_outer_site(outer: u32) -> vec4u { return NAME_tap_site(NAME_tap_digits(outer)); }
}

struct NAME_Cursor {
    outer: u32,
    k: u32,
    // The distance to its matrix.
    base: u32,
    // For vec8s, k is the offset in a k-tile, and these are the digits of a step in the current one.
    digits: vec4u,
}

fn NAME_start(batch_offset: u32) -> NAME_Cursor { return NAME_Cursor(0u, 0u, batch_offset, vec4u()); }

fn NAME_advance(cursor: NAME_Cursor, distance: vec2u) -> NAME_Cursor {
    return NAME_Cursor(cursor.outer + distance.x, cursor.k + distance.y, cursor.base, cursor.digits);
}

// A fragment of high halves comes before each of low ones.
fn NAME_k_digits(step: u32) -> vec4u {
    @if(HAS_LOW_HALVES) { let k = step / (2u * FRAGMENT_K) * FRAGMENT_K + step % FRAGMENT_K; } @else { let k = step; }
    return digits_of(k, NAME_k_sizes(), NAME_K_DIGITS);
}

// The loads are behind branches. A select would wait for its value, long before that is staged.
@if(IN_VEC8S) {
    @if(HAS_WHOLE_RUNS) { alias NAME_Run = vec4u; } @else { alias NAME_Run = vec2u; }
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<NAME_Run>;

    // Where a run lies in any k-tile, so that a fetch waits for no division.
    struct NAME_Place {
        outer: vec4u,
        // How far beyond the cursor's step, as a number and in digits.
        further: u32,
        k: vec4u,
        is_low: bool,
    }

    alias NAME_Row = array<NAME_Place, 2>;

    fn NAME_place(cursor: NAME_Cursor, distance: vec2u) -> NAME_Place {
        let outer = NAME_outer_site(cursor.outer + distance.x) + vec4u(0u, 0u, 0u, cursor.base);
        let step = cursor.k + distance.y;
        let further = select(step, distance.y, NAME_is_k_major);
        return NAME_Place(outer, further, NAME_k_digits(further), step / FRAGMENT_K % 2u == 1u);
    }

    fn NAME_row(cursor: NAME_Cursor, distance: vec2u) -> NAME_Row {
        let second = distance + select(vec2u(4u, 0u), vec2u(0u, 4u), NAME_is_k_major);
        return NAME_Row(NAME_place(cursor, distance), NAME_place(cursor, second));
    }

    // Along k, all of a thread's fetches start at one step. Keeping that one's digits spares registers.
    fn NAME_vec8_cursor(corner: NAME_Cursor, at: vec2u) -> NAME_Cursor {
        return NAME_Cursor(corner.outer + at.x, at.y, corner.base, NAME_k_digits(corner.k + select(0u, at.y, NAME_is_k_major)));
    }

    fn NAME_next_k_tile(cursor: NAME_Cursor, depth: u32) -> NAME_Cursor {
        let digits = add_digits(cursor.digits, NAME_k_digits(depth), NAME_k_sizes(), NAME_K_DIGITS);
        return NAME_Cursor(cursor.outer, cursor.k, cursor.base, digits);
    }

    fn NAME_load_run(cursor: NAME_Cursor, place: NAME_Place) -> NAME_Run {
        var k = cursor.digits;
        if !NAME_is_k_major || place.further > 0u { k = add_digits(k, place.k, NAME_k_sizes(), NAME_K_DIGITS); }
        let site = place.outer + NAME_k_site(k);
        var at = min(site.w, params.NAME.last) / RUN_LENGTH;
        var is_wanted = NAME_is_inside(site);
        if HAS_LOW_HALVES {
            let part = u32(place.is_low);
            at = select(at + part * (params.NAME.last / RUN_LENGTH + 1u), 2u * at + part, NAME_is_k_major);
            // The last pair of fragments may be partly empty.
            is_wanted &= k[4u - NAME_K_DIGITS] < NAME_k_sizes()[4u - NAME_K_DIGITS];
        }
        var halves = NAME_Run();
        if is_wanted {
            halves = NAME[at];
        }
        return halves;
    }

    alias NAME_Vec8 = vec4u;
    fn NAME_halves(loaded: vec4u, cursor: NAME_Cursor, distance: vec2u) -> vec4u { return loaded; }

    fn NAME_load_vec8(cursor: NAME_Cursor, row: NAME_Row, distance: vec2u) -> vec4u {
        @if(HAS_WHOLE_RUNS) {
            return NAME_load_run(cursor, row[0]);
        } @else {
            return vec4u(NAME_load_run(cursor, row[0]), NAME_load_run(cursor, row[1]));
        }
    }
} @else {
    @group(0) @binding(NAME_binding) var<storage, read> NAME: array<vec4_DTYPE>;

    fn NAME_load_vec4(cursor: NAME_Cursor) -> vec4f {
        let site = NAME_outer_site(cursor.outer) + NAME_k_site(NAME_k_digits(cursor.k));
        var stored = vec4_DTYPE();
        if NAME_is_inside(site) {
            stored = NAME[min(site.w + cursor.base, params.NAME.last) / 4u];
        }
        return unpack_vec4_DTYPE(stored);
    }
}

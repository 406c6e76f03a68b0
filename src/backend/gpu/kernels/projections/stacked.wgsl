// The loader of up to three weights, as if their outputs followed one another. A cursor is an output and a k.

alias NAME_Cursor = vec2u;

@group(0) @binding(NAME_binding) var<storage, read> NAME_first: array<vec4_DTYPE>;
@if(HAS_SECOND) { @group(0) @binding(NAME_binding + 1u) var<storage, read> NAME_second: array<vec4_DTYPE>; }
@if(HAS_THIRD) { @group(0) @binding(NAME_binding + 2u) var<storage, read> NAME_third: array<vec4_DTYPE>; }

fn NAME_start(batch_offset: u32) -> vec2u { return vec2u(); }
fn NAME_advance(cursor: vec2u, distance: vec2u) -> vec2u { return cursor + distance; }

fn NAME_addresses(cursor: vec2u) -> vec4u {
    let outputs = cursor.x - params.NAME.firsts;
    let near = select(outputs, cursor.yyyy, NAME_is_k_major);
    let far = select(cursor.yyyy, outputs, NAME_is_k_major);
    return min(params.NAME.offsets + far * params.NAME.strides + near / 4u, params.NAME.lasts);
}

fn NAME_load_vec4(cursor: vec2u) -> vec4f {
    let at = NAME_addresses(cursor);
    // All of a band is in one weight. With one condition for its loads, they are in flight together.
    let band = cursor.x / 4u * 4u;
    var stored: vec4_DTYPE;
    let is_third = HAS_THIRD && band >= params.NAME.firsts.z;
    let is_second = HAS_SECOND && band >= params.NAME.firsts.y && !is_third;
    if !is_second && !is_third { stored = NAME_first[at.x]; }
    @if(HAS_SECOND) { if is_second { stored = NAME_second[at.y]; } }
    @if(HAS_THIRD) { if is_third { stored = NAME_third[at.z]; } }
    return unpack_vec4_DTYPE(stored);
}

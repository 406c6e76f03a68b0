// Input INDEX of a kernel along rows, which is called NAME and holds DTYPE. A vec4 is four columns,
// from a multiple of four if the input is aligned. Past the row's end its values mean nothing.

@if(NAME_is_aligned) {
    @group(0) @binding(INDEX + 1u) var<storage, read> NAME: array<vec4_DTYPE>;

    fn NAME_load(address: u32) -> f32 {
        return lane_of(unpack_vec4_DTYPE(NAME[address / 4u]), address % 4u);
    }

    fn NAME_vec4(row: u32, column: u32) -> vec4f {
        return unpack_vec4_DTYPE(NAME[at(INDEX, row, min(column, params.width - 4u)) / 4u]);
    }
} @else {
    @group(0) @binding(INDEX + 1u) var<storage, read> NAME: array<STORED>;

    fn NAME_load(address: u32) -> f32 {
        return ELEMENT;
    }

    fn NAME_vec4(row: u32, column: u32) -> vec4f {
        let c = min(column + LANES, vec4u(params.width - 1u));
        return vec4f(NAME_at(row, c.x), NAME_at(row, c.y), NAME_at(row, c.z), NAME_at(row, c.w));
    }
}

fn NAME_at(row: u32, column: u32) -> f32 {
    return NAME_load(at(INDEX, row, column));
}

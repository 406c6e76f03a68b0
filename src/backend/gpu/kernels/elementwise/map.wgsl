// An elementwise program, on each of PARTS sets of buffers. A thread computes a vec4: four
// consecutive positions of each output. Buffers hold whole vec4s, and the shader's reads are
// checked, so the last one needs no special case.

// An input may run across the output's rows. A workgroup then takes a tile of several rows, so that
// it uses every byte that it fetches. Returns the vec4 and its row's end.
fn vec4_in_tile(part: Part, tile: u32, thread: u32) -> vec2u {
    let tiles_across = div_ceil(part.pitch, 4u * TILE_VEC4S);
    let row = tile / tiles_across * (THREADS / TILE_VEC4S) + thread / TILE_VEC4S;
    let column = tile % tiles_across * TILE_VEC4S + thread % TILE_VEC4S;
    // A vec4 belongs to the row that it starts in.
    let start = min(row, part.count / part.pitch) * part.pitch;
    return vec2u(div_ceil(start, 4u) + column, min(start + part.pitch, part.count));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    var index = 0u;
    @unroll for (var i = 1u; i < PARTS; i++) {
        index += u32(workgroup_index(grid) >= params.parts[i].first_workgroup);
    }
    let part = params.parts[index];
    let first = (workgroup_index(grid) - part.first_workgroup) * part.rounds;
    for (var block = first; block < first + part.rounds; block++) {
        var vec4_and_end = vec2u(block * THREADS + thread, part.count);
        if MAY_TILE && part.pitch > 0u {
            vec4_and_end = vec4_in_tile(part, block, thread);
        }
        if vec4_and_end.x < div_ceil(vec4_and_end.y, 4u) {
            compute(index, 4u * vec4_and_end.x);
        }
    }
}

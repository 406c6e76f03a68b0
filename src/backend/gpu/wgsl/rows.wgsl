// Part of every fused kernel along rows. Each row has a team, whose members take its columns
// in turn.

struct Params {
    team_size: u32,
    team_step: u32,
    rows: u32,
    width: u32,
    eps: f32,
    // What no compiler can know to be 0.
    zero: u32,
    // For each input: its offset, its stride between rows, and its stride between columns.
    views: array<vec4u, 4>,
}

@group(0) @binding(0) var<uniform> params: Params;

// Where `input`, counted from 0, holds an element.
fn at(input: u32, row: u32, column: u32) -> u32 {
    return dot(params.views[input].xyz, vec3u(1u, row, column));
}

// A team past the last row still has to reach the barriers, so it gets a row without columns.
fn width_for(member: Member) -> u32 {
    return select(0u, params.width, member.team < params.rows);
}

fn row_for(member: Member) -> u32 {
    return min(member.team, params.rows - 1u);
}

fn leads_row(member: Member) -> bool {
    return member.rank == 0u && member.team < params.rows;
}

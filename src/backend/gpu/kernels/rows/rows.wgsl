// Part of every fused kernel along rows. Each row has a thread group, whose members take its columns
// in turn, one or four at a time.

const LANES = vec4u(0u, 1u, 2u, 3u);

// Where `input`, counted from 0, holds an element.
fn at(input: u32, row: u32, column: u32) -> u32 {
    return dot(params.views[input].xyz, vec3u(1u, row, column));
}

// A thread group past the last row still has to reach the barriers, so it gets a row without columns.
fn width_for(member: Member) -> u32 {
    return select(0u, params.width, member.thread_group < params.rows);
}

fn row_for(member: Member) -> u32 {
    return min(member.thread_group, params.rows - 1u);
}

fn leads_row(member: Member) -> bool {
    return member.rank == 0u && member.thread_group < params.rows;
}

// A member works on ITEMS columns at a time, whose loads are in flight together.
fn batch_width() -> u32 {
    return ITEMS * params.thread_group.size;
}

// Where a member's vec4 `index` starts, in the batch that starts at `first`.
fn vec4_column(member: Member, first: u32, index: u32) -> u32 {
    return first + 4u * (index * params.thread_group.size + member.rank);
}

// A vec4, with zeros past the row's end.
fn within_row(column: u32, values: vec4f) -> vec4f {
    return select(vec4f(), values, column + LANES < vec4u(params.width));
}

// The sum of all the values of a thread group's members.
fn row_sum(member: Member, own: vec4f) -> f32 {
    return thread_group_reduce(SUM, member, (own.x + own.y) + (own.z + own.w));
}

// A workgroup divides into thread groups, each of which reduces one run of values. They need no
// subgroup operations: their members meet in workgroup memory.

struct Member {
    // The thread group's number within the dispatch.
    thread_group: u32,
    rank: u32,
    thread: u32,
}

var<workgroup> partials: array<Value, THREADS>;

fn join_thread_group(grid: Grid, thread: u32) -> Member {
    // Shifts, since a short run's thread would otherwise spend more on dividing than on its terms.
    let size_bits = firstTrailingBit(params.thread_group.size);
    let within_workgroup =
        select(thread & (params.thread_group.step - 1u), thread >> size_bits, params.thread_group.step == 1u);
    let thread_group = workgroup_index(grid) * (THREADS >> size_bits) + within_workgroup;
    let rank = (thread >> firstTrailingBit(params.thread_group.step)) & (params.thread_group.size - 1u);
    return Member(thread_group, rank, thread);
}

// Reduces the group's values, and gives every member the result. The whole workgroup must call it.
fn thread_group_reduce(reducer: u32, member: Member, value: Value) -> Value {
    workgroupBarrier();
    partials[member.thread] = value;
    for (var half = params.thread_group.size / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if member.rank < half {
            let partner = partials[member.thread + half * params.thread_group.step];
            partials[member.thread] = combine(reducer, partials[member.thread], partner);
        }
    }
    workgroupBarrier();
    return partials[member.thread - member.rank * params.thread_group.step];
}

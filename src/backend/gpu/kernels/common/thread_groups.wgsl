// A workgroup divides into teams, each of which folds one run of values. A team has
// `params.team.size` members, a power of two, whose threads lie `params.team.step` apart.

struct Member {
    // The team's number within the dispatch.
    team: u32,
    rank: u32,
    thread: u32,
}

var<workgroup> shares: array<Value, THREADS>;

fn join_team(invocation: Invocation) -> Member {
    // Shifts, since a short run's thread would otherwise spend more on dividing than on its terms.
    let thread = invocation.thread;
    let size_bits = firstTrailingBit(params.team.size);
    let within_group =
        select(thread & (params.team.step - 1u), thread >> size_bits, params.team.step == 1u);
    let team = group_index(invocation) * (THREADS >> size_bits) + within_group;
    let rank = (thread >> firstTrailingBit(params.team.step)) & (params.team.size - 1u);
    return Member(team, rank, thread);
}

// Gives every member the fold of the team's values. All threads of the workgroup must call it.
fn team_fold(reducer: u32, member: Member, value: Value) -> Value {
    workgroupBarrier();
    shares[member.thread] = value;
    for (var half = params.team.size / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if member.rank < half {
            let partner = shares[member.thread + half * params.team.step];
            shares[member.thread] = combine(reducer, shares[member.thread], partner);
        }
    }
    workgroupBarrier();
    return shares[member.thread - member.rank * params.team.step];
}

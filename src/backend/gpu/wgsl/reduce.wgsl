// Folds the terms of each output with REDUCER. Long runs are split into chunks, each with a team
// and a partial result of its own, so the output is [splits, outputs].
// ONE_AXIS says that the terms are evenly spaced. `kernels/folding.rs` declares the types.

// Loads in flight for each thread.
const UNROLL = 8u;

struct Params {
    team_size: u32,
    team_step: u32,
    splits: u32,
    chunk: u32,
    outputs: u32,
    terms: u32,
    offset: u32,
    kept_rank: u32,
    folded_rank: u32,
    // The kept axes, then the folded ones.
    axes: array<vec4u, MAX_AXES + 1u>,
}

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage, read> input: array<Stored>;
@group(0) @binding(100) var<storage, read_write> output: array<Outcome>;

fn term_distance(term: u32) -> u32 {
    @if(ONE_AXIS) {
        return term * params.axes[params.kept_rank].y;
    } @else {
        return distances(term, params.kept_rank, params.folded_rank).x;
    }
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let member = join_team(invocation);
    let split = member.team / params.outputs;
    let base = params.offset + distances(member.team % params.outputs, 0u, params.kept_rank).x;
    let end = min(params.terms, (split + 1u) * params.chunk);

    var total = identity();
    let stride = UNROLL * params.team_size;
    for (var first = split * params.chunk + member.rank; first < end; first += stride) {
        var batch = identity();
        @unroll for (var i = 0u; i < UNROLL; i++) {
            let term = first + i * params.team_size;
            let value = term_at(base + term_distance(min(term, end - 1u)));
            batch = combine(REDUCER, batch, select(identity(), value, term < end));
        }
        total = combine(REDUCER, total, batch);
    }
    total = team_fold(REDUCER, member, total);
    if member.rank == 0u && split < params.splits {
        output[member.team] = outcome_of(total);
    }
}

// Part of both statistics. A thread group sums one chunk of LANES neighbouring runs, into two sums for each.
//
// The first dispatch reads [runs / width, terms, width], and writes partial results [splits, runs] unless it
// IS_LAST. One that MERGES reads those as [terms / after, results, after].

alias Value = mat2x4f;
const SUM = 0u;
// Loads in flight for each thread.
const UNROLL = 8u;

fn combine(reducer: u32, a: Value, b: Value) -> Value { return a + b; }

@if(MERGES) {
    @group(0) @binding(1) var<storage, read> merged: array<vec4f>;
}
@if(IS_LAST) {} @else {
    @group(0) @binding(100) var<storage, read_write> unmerged: array<vec4f>;
}

struct Chunk {
    member: Member,
    split: u32,
    // The first of its runs.
    run: u32,
    // The address of that run's first term.
    start: u32,
    first: u32,
    end: u32,
}

fn chunk_of(grid: Grid, thread: u32) -> Chunk {
    let member = join_thread_group(grid, thread);
    let vectors = params.runs / LANES;
    let split = member.thread_group / vectors;
    let run = member.thread_group % vectors * LANES;
    let start = select(run / params.width * params.terms * params.width + run % params.width, run * params.after, MERGES);
    // A spare thread group repeats the last chunk.
    let first = min(split, params.splits - 1u) * params.chunk;
    return Chunk(member, split, run, start, first, min(first + params.chunk, params.terms));
}

// Of a term, or of the chunk's last if it is past that.
fn address(chunk: Chunk, term: u32) -> u32 {
    let inside = min(term, chunk.end - 1u);
    @if(MERGES) {
        return chunk.start + inside / params.after * params.results * params.after + inside % params.after;
    } @else {
        return chunk.start + inside * params.width;
    }
}

fn stores(chunk: Chunk) -> bool {
    return chunk.member.rank == 0u && chunk.split < params.splits;
}

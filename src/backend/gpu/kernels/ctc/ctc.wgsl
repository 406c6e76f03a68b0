// Sums the paths through one example's states, whose twin is `cpu/ctc.rs`. A path stays, moves on by one state, or skips
// a blank between two labels that differ. If IS_BACKWARD, it walks the same lattice from the other end.

@group(0) @binding(1) var<storage, read> log_probs: array<f32>;
@group(0) @binding(2) var<storage, read> labels: array<u32>;
@group(0) @binding(3) var<storage, read> step_counts: array<u32>;
@group(0) @binding(4) var<storage, read> state_counts: array<u32>;
@group(0) @binding(100) var<storage, read_write> lattice: array<f32>;
@if(IS_BACKWARD) {
    @group(0) @binding(5) var<storage, read> forward_lattice: array<f32>;
} @else {
    @group(0) @binding(101) var<storage, read_write> totals: array<f32>;
}

const STATES = ITEMS * THREADS;

// The log-probabilities of the last two steps, by turns.
var<workgroup> reached: array<f32, 2u * STATES>;

// From the order of the walk to that of the inputs. What lies beyond the example's `count` stays where it is.
fn turned(index: u32, count: u32) -> u32 {
    return select(index, count - 1u - index, IS_BACKWARD && index < count);
}

fn log_sum(a: f32, b: f32, c: f32) -> f32 {
    let largest = maximum_f32(maximum_f32(a, b), c);
    return select(largest, largest + log(guarded_exp(a - largest) + guarded_exp(b - largest) + guarded_exp(c - largest)), is_finite(largest));
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let example = workgroup_index(grid);
    if example >= params.batch {
        return;
    }
    let steps = step_counts[params.offsets.z + example];
    let states = state_counts[params.offsets.w + example];
    let first_label = params.offsets.y + example * params.states;
    var columns: array<u32, ITEMS>;
    var skips: array<bool, ITEMS>;
    var next: array<f32, ITEMS>;
    let row_stride = params.batch * params.classes;
    @unroll for (var item = 0u; item < ITEMS; item++) {
        let state = item * THREADS + thread;
        let label = labels[first_label + turned(min(state, states - 1u), states)];
        columns[item] = params.offsets.x + example * params.classes + label;
        skips[item] = state >= 2u && label != labels[first_label + turned(min(state - 2u, states - 1u), states)];
        next[item] = log_probs[columns[item] + turned(0u, steps) * row_stride];
        reached[state] = select(-infinity(), 0.0, state == 0u);
    }
    for (var step = 0u; step < params.steps; step++) {
        workgroupBarrier();
        @unroll for (var item = 0u; item < ITEMS; item++) {
            let state = item * THREADS + thread;
            let before = step % 2u * STATES + state;
            // The next step's value is fetched now, so that no step waits for memory.
            let emitted = next[item];
            next[item] = log_probs[columns[item] + turned(min(step + 1u, params.steps - 1u), steps) * row_stride];
            let at = (example * params.steps + turned(step, steps)) * params.states + turned(state, states);
            var stored = -infinity();
            if step < steps && state < states {
                let moved = select(-infinity(), reached[before - min(state, 1u)], state > 0u);
                let skipped = select(-infinity(), reached[before - min(state, 2u)], skips[item]);
                let arriving = log_sum(reached[before], moved, skipped);
                reached[(step + 1u) % 2u * STATES + state] = arriving + emitted;
                @if(IS_BACKWARD) {
                    stored = arriving + forward_lattice[at];
                } @else {
                    stored = arriving + emitted;
                }
            }
            if state < params.states {
                lattice[at] = stored;
            }
        }
    }
    @if(HAS_TOTALS) {
        workgroupBarrier();
        if thread == 0u {
            let last = steps % 2u * STATES + states - 1u;
            totals[example] = log_add(reached[last], select(-infinity(), reached[last - min(states - 1u, 1u)], states > 1u));
        }
    }
}

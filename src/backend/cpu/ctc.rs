//! The lattice of connectionist temporal classification. `gpu/kernels/ctc/ctc.wgsl` is its twin.

use bytemuck::cast_slice_mut;

use super::scalar::log_add;
use super::{Call, dense, for_each_task, split_outputs};

pub(super) fn run(Call { inputs, outputs, .. }: Call, is_backward: bool) {
    let &[_, batch, classes] = &inputs[0].layout.shape[..] else {
        unreachable!("it has three axes")
    };
    let (log_probs, most_states) = (dense::<f32>(&inputs[0]), inputs[1].layout.inner_size());
    let [labels, step_counts, state_counts] = [1, 2, 3].map(|input| dense::<i32>(&inputs[input]));
    let forward_lattice = inputs.get(4).map(dense::<f32>);
    for_each_task(split_outputs(outputs, batch, 1), |example, mut outputs| {
        let [steps, states] = [step_counts, state_counts].map(|counts| counts[example] as usize);
        let turned =
            |index: usize, count: usize| if is_backward { count - 1 - index } else { index };
        let label = |state: usize| labels[example * most_states + turned(state, states)] as usize;
        let lattice = cast_slice_mut::<_, f32>(outputs[0]);
        lattice.fill(f32::NEG_INFINITY);
        let mut reached = vec![f64::NEG_INFINITY; states];
        reached[0] = 0.0;
        for step in (0..steps).map(|step| turned(step, steps)) {
            let row = &log_probs[(step * batch + example) * classes..][..classes];
            // Downwards, so that each state still finds the last step's values below it.
            for state in (0..states).rev() {
                let skips = state >= 2 && label(state) != label(state - 2);
                let sources = &reached[state.saturating_sub(1 + usize::from(skips))..state];
                let arriving = sources.iter().copied().fold(reached[state], log_add);
                reached[state] = arriving + f64::from(row[label(state)]);
                let at = step * most_states + turned(state, states);
                lattice[at] = match forward_lattice {
                    Some(forward) => arriving as f32 + forward[example * lattice.len() + at],
                    None => reached[state] as f32,
                };
            }
        }
        if let Some(total) = outputs.get_mut(1) {
            let ends = reached[states.saturating_sub(2)..].iter().copied();
            cast_slice_mut(total)[0] = ends.fold(f64::NEG_INFINITY, log_add) as f32;
        }
    });
}

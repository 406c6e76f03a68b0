//! When each buffer can serve another value.

use super::Step;
use super::graph::{Graph, Liveness, Value};
use crate::ir::Kernel;

/// For each value, the last step that reads or writes it.
fn last_uses(graph: &Graph, steps: &[Step]) -> Vec<Option<usize>> {
    let mut last_uses = vec![None; graph.values.len()];
    for (index, step) in steps.iter().enumerate() {
        let reads = step.inputs.iter().map(|view| view.value);
        let writes = step.outputs.iter().map(|written| written.value);
        reads.chain(writes).for_each(|value| last_uses[value] = Some(index));
    }
    last_uses
}

/// The most that the steps' results take at once, if none overwrites another.
pub(super) fn peak_bytes(graph: &Graph, steps: &[Step]) -> usize {
    let (last_uses, mut freed) = (last_uses(graph, steps), vec![0; steps.len()]);
    let (mut live, mut peak) = (0usize, 0);
    for (index, step) in steps.iter().enumerate() {
        for written in &step.outputs {
            let value = &graph.values[written.value];
            live = live.saturating_add(value.spec.bytes());
            if let Some(last_use) = last_uses[written.value].filter(|_| !value.is_held()) {
                freed[last_use] = value.spec.bytes().saturating_add(freed[last_use]);
            }
        }
        peak = peak.max(live);
        live = live.saturating_sub(freed[index]);
    }
    peak
}

/// An output takes the buffer of an input that dies there: a map's if each position reads only its own
/// element of it, and an update's of the array that it updates. A donated value is overwritten only
/// among the kernels of those kinds that end the plan: once they have their buffers, nothing can fail.
pub(super) fn overwrite_dying_inputs(graph: &Graph, steps: &mut [Step]) {
    let last_uses = last_uses(graph, steps);
    let last_other_kernel = steps.iter().rposition(|step| !step.kernel.can_overwrite());
    for (index, Step { kernel, inputs, outputs, fuses, .. }) in steps.iter_mut().enumerate() {
        if !kernel.can_overwrite() || !*fuses {
            continue;
        }
        let reads_in_step = |input: usize| match &*kernel {
            Kernel::Map(program) => !program.is_table(input),
            _ => input == 0,
        };
        let is_reusable = |&value: &usize| {
            let own = &graph.values[value];
            let mut views = (0..).zip(&*inputs).filter(|(_, view)| view.value == value);
            let may_take_donated = own.is_donated() && Some(index) > last_other_kernel;
            own.has_memory()
                && (own.liveness == Liveness::Temporary || may_take_donated)
                && last_uses[value] == Some(index)
                && views.all(|(at, view)| view.is_identity(own.spec.count()) && reads_in_step(at))
        };
        let mut reusable = Vec::from_iter(inputs.iter().map(|view| view.value).filter(is_reusable));
        for written in outputs {
            let own = &graph.values[written.value];
            // A donated buffer must stay at hand, to be given back if the pass fails.
            let suits = |old: &Value| {
                old.spec.dtype == own.spec.dtype && (own.is_held() || !old.is_donated())
            };
            written.overwrites =
                reusable.iter().copied().find(|&value| suits(&graph.values[value]));
            reusable.retain(|&value| Some(value) != written.overwrites);
        }
    }
}

pub(super) fn release_dead_values(graph: &Graph, steps: &mut [Step]) {
    for (value, last_use) in last_uses(graph, steps).into_iter().enumerate() {
        if let Some(index) = last_use
            && graph.values[value].has_memory()
            && !graph.values[value].is_held()
        {
            steps[index].releases.push(value);
        }
    }
}

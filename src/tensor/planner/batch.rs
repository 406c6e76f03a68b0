//! Lets consecutive small maps with one program, such as an optimizer's updates, share a dispatch.

use super::Step;
use super::graph::{Graph, View};
use super::group::MAX_WORDS;
use crate::ir::Kernel;

/// A map with more positions fills a device by itself, and its launch hardly counts.
const MAX_COUNT: usize = 1 << 20;
/// Each number of parts is a pipeline of its own.
pub(super) const MAX_PARTS: usize = 8;

pub(super) fn batch(graph: &Graph, steps: Vec<Step>, bindings: usize) -> Vec<Step> {
    let mut batched: Vec<Step> = Vec::with_capacity(steps.len());
    for step in steps {
        match batched.last_mut().filter(|batch| accepts(graph, batch, &step, bindings)) {
            Some(batch) => {
                batch.inputs.extend(step.inputs);
                batch.outputs.extend(step.outputs);
            }
            None => batched.push(step),
        }
    }
    batched
}

/// Whether `step` is a map that may share a dispatch.
pub(super) fn is_small_map(graph: &Graph, step: &Step) -> bool {
    matches!(&step.kernel, Kernel::Map(program) if program.tables.is_empty())
        && step.fuses
        && graph.values[step.outputs[0].value].spec.count() <= MAX_COUNT
}

fn accepts(graph: &Graph, batch: &Step, step: &Step, bindings: usize) -> bool {
    if batch.kernel != step.kernel || !is_small_map(graph, batch) || !is_small_map(graph, step) {
        return false;
    }
    let reads = |step: &Step, value| step.inputs.iter().any(|view| view.value == value);
    let is_independent = !batch.outputs.iter().any(|written| reads(step, written.value))
        && !step.overwritten().any(|value| reads(batch, value));

    let views = || batch.inputs.iter().chain(&step.inputs);
    let reads = views().map(|view| view.value).filter(|&value| graph.values[value].has_memory());
    let outputs = batch.outputs.iter().chain(&step.outputs);
    let writes = outputs.map(|written| written.overwrites.unwrap_or(written.value));
    let mut buffers = Vec::from_iter(reads.chain(writes));
    buffers.sort_unstable();
    buffers.dedup();
    is_independent
        && batch.parts() < MAX_PARTS
        && buffers.len() <= bindings
        && views().map(View::words).sum::<usize>() <= MAX_WORDS
}

//! Lets a GPU's row kernels read and store halves, in place of the casts before and after them.

use super::Step;
use super::graph::{Fate, Graph, Origin, View};
use crate::ir::{DType, Kernel, Op, Program};

/// Has each row kernel read the halves that its inputs were widened from.
pub(super) fn skip_widening(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        if graph.nodes[index].fuses && matches!(graph.nodes[index].kernel, Kernel::Rows(_)) {
            for input in 0..graph.nodes[index].inputs.len() {
                if let Some(half) = widened_from(graph, graph.nodes[index].inputs[input].value) {
                    graph.nodes[index].inputs[input].value = half;
                }
            }
        }
    }
}

fn widened_from(graph: &Graph, value: usize) -> Option<usize> {
    let Origin::Node(node) = graph.values[value].origin else { return None };
    let node = &graph.nodes[node];
    let [from, _] = conversion(node.fusable_program()?)?;
    let source = &node.inputs[0];
    (from.is_half() && graph.values[source.value].has_memory() && is_in_order(source))
        .then_some(source.value)
}

/// Has each row kernel whose only reader rounds its result to halves store those itself.
pub(super) fn skip_rounding(graph: &Graph, steps: &mut Vec<Step>) {
    let mut readers = vec![0; graph.values.len()];
    steps.iter().flat_map(|step| &step.inputs).for_each(|view| readers[view.value] += 1);
    let mut writers = vec![None; graph.values.len()];
    for step in std::mem::take(steps) {
        let source = rounded_from(graph, &step).filter(|&source| readers[source] == 1);
        if let Some(writer) = source.and_then(|source| writers[source]) {
            let writer: &mut Step = &mut steps[writer];
            writer.outputs[0] = step.outputs[0];
            continue;
        }
        if let Kernel::Rows(kernel) = step.kernel
            && step.fuses
            && kernel.can_store_halves(step.inputs[0].layout.shape[1])
        {
            writers[step.outputs[0].value] = Some(steps.len());
        }
        steps.push(step);
    }
}

/// The value that `step` rounds, if it takes all of it, does nothing else, and nobody holds it.
fn rounded_from(graph: &Graph, step: &Step) -> Option<usize> {
    let Kernel::Map(program) = &step.kernel else { return None };
    let [_, to] = conversion(program)?;
    let (view, result) = (&step.inputs[0], &graph.values[step.outputs[0].value]);
    let source = &graph.values[view.value];
    let is_spare = source.fate == Fate::Dropped && result.fate != Fate::Replacing;
    (step.fuses && to.is_half() && is_spare && view.is_identity(source.form.count()))
        .then_some(view.value)
}

fn is_in_order(view: &View) -> bool {
    view.is_identity(view.layout.count())
}

/// From which dtype to which, if the program is one cast between f32 and a half.
fn conversion(program: &Program) -> Option<[DType; 2]> {
    let ([input, cast], [1]) = (&program.instructions[..], &program.outputs[..]) else {
        return None;
    };
    let dtypes = [input.dtype, cast.dtype];
    let is_cast = (&input.op, &cast.op) == (&Op::Input(0), &Op::Cast(0));
    (is_cast && dtypes.contains(&DType::F32) && dtypes.iter().any(|dtype| dtype.is_half()))
        .then_some(dtypes)
}

//! Drops the casts between halves and f32 around a kernel that can do them itself, as it loads and stores.

use super::Step;
use super::graph::{Graph, Liveness, Node, Origin};
use crate::backend::{Backend, Support};
use crate::ir::{DType, Kernel, Op, Program};

/// Makes such kernels read halves directly, where their inputs are casts of halves to f32.
pub(super) fn absorb_widening(graph: &mut Graph, backend: &dyn Backend) {
    for index in 0..graph.nodes.len() {
        let Node { kernel, inputs, fuses, .. } = &graph.nodes[index];
        let support = graph.support(backend, kernel, inputs);
        let Some(support) = support.filter(|own| own.absorbs_casts && *fuses) else { continue };
        for input in 0..inputs.len() {
            if let Some(half) = widened_from(graph, graph.nodes[index].inputs[input].value)
                && support.can_read(graph.values[half].spec.dtype)
            {
                graph.nodes[index].inputs[input].value = half;
            }
        }
    }
}

fn widened_from(graph: &Graph, value: usize) -> Option<usize> {
    let Origin::Node(node) = graph.values[value].origin else { return None };
    let node = &graph.nodes[node];
    let [from, _] = conversion(node.fusable_program()?)?;
    let source = &node.inputs[0];
    let is_in_order = source.is_identity(source.layout.count());
    (from.is_half() && graph.values[source.value].has_memory() && is_in_order)
        .then_some(source.value)
}

/// Makes such kernels store halves directly, where their result's only reader is a cast to halves.
pub(super) fn absorb_rounding(graph: &Graph, steps: &mut Vec<Step>, backend: &dyn Backend) {
    let mut readers = vec![0; graph.values.len()];
    steps.iter().flat_map(|step| &step.inputs).for_each(|view| readers[view.value] += 1);
    let mut writers = vec![None::<(usize, Support)>; graph.values.len()];
    for step in std::mem::take(steps) {
        let source = rounded_from(graph, &step).filter(|&source| readers[source] == 1);
        if let Some((writer, support)) = source.and_then(|source| writers[source])
            && support.can_write(graph.values[step.outputs[0].value].spec.dtype)
        {
            steps[writer].outputs[0] = step.outputs[0];
            continue;
        }
        let support = graph.support(backend, &step.kernel, &step.inputs);
        let support = support.filter(|own| own.absorbs_casts && step.fuses);
        writers[step.outputs[0].value] = support.map(|support| (steps.len(), support));
        steps.push(step);
    }
}

/// The value that `step` rounds, if it takes all of it, does nothing else, and nobody holds it.
fn rounded_from(graph: &Graph, step: &Step) -> Option<usize> {
    let Kernel::Map(program) = &step.kernel else { return None };
    let [_, to] = conversion(program)?;
    let (view, result) = (&step.inputs[0], &graph.values[step.outputs[0].value]);
    let source = &graph.values[view.value];
    let is_reusable =
        source.liveness == Liveness::Temporary && result.liveness != Liveness::Replacing;
    (step.fuses && to.is_half() && is_reusable && view.is_identity(source.spec.count()))
        .then_some(view.value)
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

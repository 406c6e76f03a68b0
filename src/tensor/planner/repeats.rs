//! Computes only once what was recorded twice.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::capture::Slot;
use super::graph::{Fate, Graph, Origin, View};
use crate::backend::Source;
use crate::ir::Scalar;

#[derive(Clone, Default)]
pub(super) struct Repeats {
    /// Each held value that a node computes, and the value that stands for it.
    pub deliveries: Vec<(usize, usize)>,
    /// Constants are run-time values, so a plan that took these pairs to be equal must check again.
    equal_constants: Vec<[usize; 2]>,
}

impl Repeats {
    pub fn hold_for(&self, slots: &[Slot]) -> bool {
        self.equal_constants.iter().all(|&[a, b]| constant(&slots[a]) == constant(&slots[b]))
    }
}

fn constant(slot: &Slot) -> Option<Scalar> {
    if let Some(Ok(Source::Constant(value))) = slot { Some(*value) } else { None }
}

/// The graph in which no node reads a repeat, and none is held.
pub(super) fn remove(graph: &Graph, slots: &[Slot]) -> (Graph, Repeats) {
    let (mut pruned, mut repeats) = (graph.clone(), Repeats::default());
    let mut originals = Vec::from_iter(0..graph.values.len());
    let (mut first_nodes, mut first_without_memory) = (FxHashMap::default(), FxHashMap::default());
    for (index, node) in graph.nodes.iter().enumerate() {
        pruned.nodes[index].inputs.iter_mut().for_each(|view| view.value = originals[view.value]);
        let by_contents = |view: &View| {
            let mut view = view.clone();
            if !graph.values[view.value].has_memory() {
                let contents = (graph.values[view.value].form.dtype, constant(&slots[view.value]));
                view.value = *first_without_memory.entry(contents).or_insert(view.value);
            }
            view
        };
        let inputs = Vec::from_iter(pruned.nodes[index].inputs.iter().map(by_contents));
        let forms =
            Vec::from_iter(graph.values[node.outputs.clone()].iter().map(|value| &value.form));
        let first = match node.fuses.then(|| first_nodes.entry((&node.kernel, inputs, forms))) {
            Some(Entry::Occupied(first)) => &graph.nodes[*first.get()],
            Some(Entry::Vacant(entry)) => &graph.nodes[*entry.insert(index)],
            None => node,
        };
        for (own, theirs) in node.inputs.iter().zip(&first.inputs) {
            if own.value != theirs.value && graph.values[own.value].origin == Origin::Constant {
                repeats.equal_constants.push([own.value, theirs.value]);
            }
        }
        for (own, original) in node.outputs.clone().zip(first.outputs.clone()) {
            originals[own] = original;
            if graph.values[own].is_held() {
                pruned.values[own].fate = Fate::Dropped;
                pruned.values[original].fate = graph.values[own].fate;
                repeats.deliveries.push((own, original));
            }
        }
    }
    (pruned, repeats)
}

//! Common subexpression elimination: computes only once what was recorded twice.

use rustc_hash::FxHashMap;

use super::capture::Slot;
use super::graph::{Graph, Liveness, Origin, View};
use crate::backend::Source;
use crate::ir::{Kernel, Scalar};

/// A large value stays in memory for a duplicate only this many kernels, other than maps, beyond its
/// last reader. A program that computes something again may be doing so to save memory.
const MAX_DISTANCE: usize = 4;
const SMALL_BYTES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Duplicates {
    /// Each held value that a node computes, and the value that stands for it.
    pub results: Vec<(usize, usize)>,
    /// Constants are run-time values, so a plan that took these pairs to be equal must check again.
    equal_constants: Vec<[usize; 2]>,
}

impl Duplicates {
    pub fn hold_for(&self, slots: &[Slot]) -> bool {
        self.equal_constants.iter().all(|&[a, b]| constant(&slots[a]) == constant(&slots[b]))
    }
}

fn constant(slot: &Slot) -> Option<Scalar> {
    if let Some(Ok(Source::Constant(value))) = slot { Some(*value) } else { None }
}

/// The graph in which no node reads a duplicate, and none is held.
pub(super) fn remove_duplicates(graph: &Graph, slots: &[Slot]) -> (Graph, Duplicates) {
    let (mut pruned, mut duplicates) = (graph.clone(), Duplicates::default());
    let mut originals = Vec::from_iter(0..graph.values.len());
    let (mut first_nodes, mut first_without_memory) = (FxHashMap::default(), FxHashMap::default());
    let mut lifetimes = Lifetimes::new(graph);
    for (index, node) in graph.nodes.iter().enumerate() {
        pruned.nodes[index].inputs.iter_mut().for_each(|view| view.value = originals[view.value]);
        let by_contents = |view: &View| {
            let mut view = view.clone();
            if !graph.values[view.value].has_memory() {
                let contents = (graph.values[view.value].spec.dtype, constant(&slots[view.value]));
                view.value = *first_without_memory.entry(contents).or_insert(view.value);
            }
            view
        };
        let inputs = Vec::from_iter(pruned.nodes[index].inputs.iter().map(by_contents));
        let specs =
            Vec::from_iter(graph.values[node.outputs.clone()].iter().map(|value| &value.spec));
        let mut first = node;
        if node.fuses && !node.is_replay {
            let known = first_nodes.entry((&node.kernel, inputs, specs)).or_insert(index);
            let mut outputs = graph.nodes[*known].outputs.clone();
            if !outputs.all(|value| lifetimes.may_last(&pruned, value, index)) {
                *known = index;
            }
            first = &graph.nodes[*known];
        }
        for (own, theirs) in node.inputs.iter().zip(&first.inputs) {
            if own.value != theirs.value && graph.values[own.value].origin == Origin::Constant {
                duplicates.equal_constants.push([own.value, theirs.value]);
            }
        }
        for (own, original) in node.outputs.clone().zip(first.outputs.clone()) {
            originals[own] = original;
            lifetimes.ends[original] = lifetimes.ends[original].max(lifetimes.ends[own]);
            if graph.values[own].is_held() {
                pruned.values[own].liveness = Liveness::Temporary;
                pruned.values[original].liveness = graph.values[own].liveness;
                duplicates.results.push((own, original));
            }
        }
    }
    (pruned, duplicates)
}

/// Times count the kernels other than maps.
struct Lifetimes {
    of_nodes: Vec<usize>,
    /// When each value is last read.
    ends: Vec<usize>,
}

impl Lifetimes {
    fn new(graph: &Graph) -> Self {
        let (mut of_nodes, mut ends, mut now) = (Vec::new(), vec![0; graph.values.len()], 0);
        for node in &graph.nodes {
            now += usize::from(!matches!(node.kernel, Kernel::Map(_)));
            of_nodes.push(now);
            let reads = node.inputs.iter().map(|view| view.value);
            reads.chain(node.outputs.clone()).for_each(|value| ends[value] = now);
        }
        Self { of_nodes, ends }
    }

    fn may_last(&self, graph: &Graph, value: usize, until_node: usize) -> bool {
        let (own, time) = (&graph.values[value], self.of_nodes[until_node]);
        // An optimizer's update reads the old weight itself, not a wider copy, so that it can overwrite it.
        let is_update = Some(&time) == self.of_nodes.last()
            && graph.nodes[until_node]
                .inputs
                .iter()
                .any(|view| graph.values[view.value].is_donated());
        own.is_held()
            || own.spec.bytes() <= SMALL_BYTES
            || time <= self.ends[value] + if is_update { 0 } else { MAX_DISTANCE }
    }
}

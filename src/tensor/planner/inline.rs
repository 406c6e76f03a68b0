//! Moves maps into the maps, reductions and scatters that read them, so that their values need no memory.
//!
//! It goes from the last node to the first, so a node knows all its readers when its turn comes.

use smallvec::SmallVec;

use super::graph::{Graph, Liveness, Origin, View};
use super::group::{Expression, Group, Member};
use crate::backend::Limits;
use crate::ir::{Kernel, Layout, Reduction};

/// A map is computed in at most this many places, and in several only up to this cost.
const MAX_COPIES: usize = 4;
const MAX_COPIED_COST: usize = 16;
/// A reduction may cut across the memory of an input with up to this many elements.
const MOST_CACHED: usize = 1 << 16;

/// What is asked of a node's outputs.
#[derive(Default)]
struct Demand {
    in_memory: bool,
    /// The root of each group that reads them, and at which positions.
    readers: SmallVec<[(usize, Layout); 1]>,
}

struct Inliner<'a> {
    graph: &'a Graph,
    limits: Limits,
    /// By their roots.
    groups: Vec<Option<Group>>,
    demands: Vec<Demand>,
    /// For each value, the last root that reads it.
    needed_until: Vec<usize>,
}

/// A group for each node that stays a kernel, in order.
pub(super) fn inline(graph: &Graph, limits: Limits) -> Vec<Group> {
    let mut inliner = Inliner {
        graph,
        limits,
        groups: graph.nodes.iter().map(|_| None).collect(),
        demands: graph.nodes.iter().map(|_| Demand::default()).collect(),
        needed_until: vec![0; graph.values.len()],
    };
    let mut next_kernel = usize::MAX;
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        let Demand { in_memory, readers } = std::mem::take(&mut inliner.demands[index]);
        let is_stored =
            in_memory || graph.values[node.outputs.clone()].iter().any(|value| value.is_held());
        if !is_stored && readers.is_empty() {
            continue;
        }
        match (!is_stored).then(|| inliner.copies(index, &readers, next_kernel)).flatten() {
            Some(copies) => copies.into_iter().for_each(|(root, member)| inliner.add(root, member)),
            None => {
                inliner.start(index);
                next_kernel = index;
            }
        }
    }
    let mut groups = Vec::from_iter(inliner.groups.into_iter().flatten());
    for group in &mut groups {
        group.terms.members.reverse();
        group.last.members.reverse();
    }
    groups
}

impl Inliner<'_> {
    fn start(&mut self, root: usize) {
        let (graph, node) = (self.graph, &self.graph.nodes[root]);
        let group = self.groups[root].insert(Group::new(graph, root));
        match node.kernel {
            Kernel::Map(_) => {
                let at = Layout::dense(&[group.count(graph)]).merged();
                let inputs = node.inputs.iter().map(View::merged).collect();
                self.add(root, Member { node: root, at, inputs });
            }
            ref kernel if let Some((_, operands)) = kernel.terms() => {
                let terms = node.inputs[operands].merged();
                group.terms.size.read(graph, &terms);
                self.demand(&terms, root, !node.fuses);
                node.inputs[..operands].iter().for_each(|view| self.demand(view, root, true));
            }
            _ => node.inputs.iter().for_each(|view| self.demand(view, root, true)),
        }
    }

    fn add(&mut self, root: usize, member: Member) {
        let (graph, node) = (self.graph, &self.graph.nodes[member.node]);
        for (index, view) in member.inputs.iter().enumerate() {
            let in_memory = node.fusable_program().is_none_or(|program| program.is_table(index));
            self.demand(view, root, in_memory);
        }
        let has_terms = graph.nodes[root].kernel.terms().is_some();
        let group = self.groups[root].as_mut().expect("a root has a group");
        let Expression { members, size } =
            if has_terms { &mut group.terms } else { &mut group.last };
        size.add(graph, &member);
        members.push(member);
    }

    fn demand(&mut self, view: &View, root: usize, in_memory: bool) {
        self.needed_until[view.value] = self.needed_until[view.value].max(root);
        let Origin::Node(node) = self.graph.values[view.value].origin else { return };
        let (demand, reader) = (&mut self.demands[node], (root, view.layout.clone()));
        demand.in_memory |= in_memory || view.shift > 0 || demand.readers.len() > MAX_COPIES;
        if !demand.in_memory && !demand.readers.contains(&reader) {
            demand.readers.push(reader);
        }
    }

    fn reduction(&self, root: usize) -> Option<Reduction> {
        let Kernel::Reduce { reduction, .. } = self.graph.nodes[root].kernel else { return None };
        Some(reduction)
    }

    /// The node as a member of each of its readers' groups, if that is possible and pays.
    fn copies(
        &self,
        index: usize,
        readers: &[(usize, Layout)],
        next_kernel: usize,
    ) -> Option<Vec<(usize, Member)>> {
        let (graph, node) = (self.graph, &self.graph.nodes[index]);
        let cost = node.fusable_program()?.cost();
        let inputs: SmallVec<[_; 2]> = node.inputs.iter().map(View::merged).collect();
        let large = || {
            inputs.iter().filter(|view| graph.values[view.value].has_memory() && view.is_large())
        };
        let reads_one = large().all(|view| Some(view) == large().next());
        let may_copy = readers.len() <= MAX_COPIES && cost <= MAX_COPIED_COST && reads_one;
        if readers.len() > 1 && !may_copy {
            return None;
        }
        let copy = |&(root, ref at): &(usize, Layout)| {
            if root > next_kernel && !self.may_wait(index, root) {
                return None;
            }
            let through = |view: &View| {
                let layout = at.through(&view.layout)?;
                let has_memory = graph.values[view.value].has_memory();
                let suits = |reduction| reads_well(reduction, &layout, has_memory);
                self.reduction(root).is_none_or(suits).then(|| view.with_layout(layout))
            };
            let inputs = inputs.iter().map(through).collect::<Option<_>>()?;
            Some((root, Member { node: index, at: at.clone(), inputs }))
        };
        let copies = readers.iter().map(copy).collect::<Option<Vec<_>>>()?;
        copies.iter().all(|(root, _)| self.has_room(*root, &copies)).then_some(copies)
    }

    /// Whether keeping the node's inputs until `root` takes hardly more memory than its outputs
    /// would. If not, a running sum of products would hold all its terms at once.
    fn may_wait(&self, index: usize, root: usize) -> bool {
        let (values, node) = (&self.graph.values, &self.graph.nodes[index]);
        let mut dying: SmallVec<[_; 4]> = node.inputs.iter().map(|view| view.value).collect();
        dying.retain(|&mut value| {
            values[value].has_memory()
                && values[value].liveness == Liveness::Temporary
                && self.needed_until[value] < root
        });
        dying.sort_unstable();
        dying.dedup();
        let bytes = |value: usize| values[value].spec.bytes() as u128;
        4 * dying.into_iter().map(bytes).sum::<u128>()
            <= 5 * node.outputs.clone().map(bytes).sum::<u128>()
    }

    fn has_room(&self, root: usize, copies: &[(usize, Member)]) -> bool {
        let group = self.groups[root].as_ref().expect("a root has a group");
        let (mut terms, mut last) = (group.terms.size.clone(), group.last.size.clone());
        let has_terms = self.graph.nodes[root].kernel.terms().is_some();
        let size = if has_terms { &mut terms } else { &mut last };
        let own = copies.iter().filter(|copy| copy.0 == root);
        own.for_each(|(_, member)| size.add(self.graph, member));
        group.fits(self.graph, [&terms, &last], group.writes.len(), self.limits)
    }
}

/// Whether a reduction can address `layout`, and would not cut across a large input's memory.
fn reads_well(reduction: Reduction, layout: &Layout, has_memory: bool) -> bool {
    let Some((starts, run)) = layout.split(reduction.len) else { return false };
    let leading = if reduction.runs_are_adjacent && starts.count() > 1 { starts } else { run };
    let step = leading.inner_stride().abs();
    let is_nearest = layout.strides.iter().all(|&stride| stride == 0 || stride.abs() >= step);
    is_nearest || !has_memory || layout.compact().count() <= MOST_CACHED
}

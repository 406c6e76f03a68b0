//! Joins a map to an earlier kernel over the same positions: to one that feeds it, as more outputs
//! or as an epilogue, or to the map just before it, if they read the same memory.
//!
//! A map never moves before a kernel that it depends on, so no cycle can arise.

use super::graph::{Graph, Node, View};
use super::group::Group;
use crate::backend::{Backend, Limits};
use crate::ir::{Distribution, Kernel};

/// A map moves up by at most this many kernels, since its outputs take memory from then on.
const MAX_DISTANCE: usize = 8;

pub(super) fn merge(graph: &Graph, groups: Vec<Group>, backend: &dyn Backend) -> Vec<Group> {
    let limits = backend.limits();
    let mut merged: Vec<Group> = Vec::new();
    let mut writers = vec![0; graph.values.len()];
    for group in groups {
        // Dropout's mask goes before the kernel whose result it masks, which can then apply it.
        if group.node(graph).kernel == Kernel::Random(Distribution::Kept)
            && let Some(last) = merged.pop()
        {
            for own in [group, last] {
                own.writes.iter().for_each(|&value| writers[value] = merged.len());
                merged.push(own);
            }
            continue;
        }
        let latest_producer = group.last.size.reads.iter().map(|&value| writers[value]).max();
        let earliest = latest_producer.unwrap_or(0).max(merged.len().saturating_sub(MAX_DISTANCE));
        let target = (earliest..merged.len()).find(|&target| {
            let is_last = target + 1 == merged.len();
            gains(graph, &merged[target], &group, is_last)
                && can_store(graph, &merged[target], &group, backend)
                && accepts(graph, &merged[target], &group, limits)
        });
        group.writes.iter().for_each(|&value| writers[value] = target.unwrap_or(merged.len()));
        match target.map(|target| &mut merged[target]) {
            Some(target) => {
                target.last.size = target.last.size.joined(&group.last.size, &target.writes);
                target.last.members.extend(group.last.members);
                target.writes.extend(group.writes);
            }
            None => merged.push(group),
        }
    }
    merged
}

fn gains(graph: &Graph, target: &Group, map: &Group, is_adjacent: bool) -> bool {
    let is_fed = map.last.size.reads.iter().any(|value| target.writes.contains(value));
    match target.node(graph).kernel {
        Kernel::Map(_) => is_fed || is_adjacent && share_a_large_input(graph, target, map),
        ref kernel => is_fed && kernel.last_program().is_some(),
    }
}

/// A map stores any dtype, but an epilogue may not store narrow ones.
fn can_store(graph: &Graph, target: &Group, map: &Group, backend: &dyn Backend) -> bool {
    let Node { kernel, inputs, .. } = target.node(graph);
    matches!(kernel, Kernel::Map(_))
        || graph.support(backend, kernel, inputs).is_some_and(|support| {
            map.writes.iter().all(|&value| support.can_write(graph.values[value].spec.dtype))
        })
}

fn accepts(graph: &Graph, target: &Group, map: &Group, limits: Limits) -> bool {
    let (node, count) = (target.node(graph), target.count(graph));
    // Replacements stay apart, at the end of the plan, where they may overwrite what they replace.
    if map.node(graph).fusable_program().is_none()
        || !node.fuses
        || map.count(graph) != count
        || map.replaces(graph) != target.replaces(graph)
    {
        return false;
    }
    let reads_own_position = map.last.members.iter().all(|member| {
        let program = graph.nodes[member.node].fusable_program().expect("a member is a map");
        let mut fed =
            (0..).zip(&member.inputs).filter(|(_, view)| target.writes.contains(&view.value));
        fed.all(|(index, view)| view.is_identity(count) && !program.is_table(index))
    });
    let writes = target.writes.len() + map.writes.len();
    let last = target.last.size.joined(&map.last.size, &target.writes);
    reads_own_position && target.fits(graph, [&target.terms.size, &last], writes, limits)
}

fn share_a_large_input(graph: &Graph, target: &Group, map: &Group) -> bool {
    fn views(group: &Group) -> impl Iterator<Item = &View> {
        group.last.members.iter().flat_map(|member| &member.inputs)
    }
    let mut large =
        views(map).filter(|view| graph.values[view.value].has_memory() && view.is_large());
    // Or two parts of one, as a cell's gates are. An optimizer's updates are better left to `batch`.
    let takes_parts = !map.replaces(graph);
    let are_alike = |a: &View, b: &View| {
        let [of_a, of_b] =
            [a, b].map(|view| (view.value, &view.layout.shape, &view.layout.strides));
        if takes_parts { of_a == of_b } else { a == b }
    };
    large.any(|view| views(target).any(|theirs| are_alike(view, theirs)))
}

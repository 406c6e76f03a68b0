//! Joins a map to an earlier kernel over the same positions: to one that feeds it, as more outputs
//! or as an epilogue, or to the map just before it, if they read the same memory.
//!
//! A map never moves before a kernel that it depends on, so no cycle can arise.

use super::graph::{Graph, Node, View};
use super::group::Group;
use crate::backend::{Backend, Limits};
use crate::ir::Kernel;

/// A map moves up by at most this many kernels, since its outputs take memory from then on.
const REACH: usize = 8;

pub(super) fn merge(graph: &Graph, groups: Vec<Group>, backend: &dyn Backend) -> Vec<Group> {
    let limits = backend.limits();
    let mut merged: Vec<Group> = Vec::new();
    let mut writers = vec![0; graph.values.len()];
    for group in groups {
        let latest_feeder = group.last.size.reads.iter().map(|&value| writers[value]).max();
        let earliest = latest_feeder.unwrap_or(0).max(merged.len().saturating_sub(REACH));
        let host = (earliest..merged.len()).find(|&host| {
            let is_last = host + 1 == merged.len();
            gains(graph, &merged[host], &group, is_last)
                && can_store(graph, &merged[host], &group, backend)
                && accepts(graph, &merged[host], &group, limits)
        });
        group.writes.iter().for_each(|&value| writers[value] = host.unwrap_or(merged.len()));
        match host.map(|host| &mut merged[host]) {
            Some(host) => {
                host.last.size = host.last.size.joined(&group.last.size, &host.writes);
                host.last.members.extend(group.last.members);
                host.writes.extend(group.writes);
            }
            None => merged.push(group),
        }
    }
    merged
}

fn gains(graph: &Graph, host: &Group, guest: &Group, is_adjacent: bool) -> bool {
    let is_fed = guest.last.size.reads.iter().any(|value| host.writes.contains(value));
    match host.node(graph).kernel {
        Kernel::Map(_) => is_fed || is_adjacent && share_a_large_input(graph, host, guest),
        Kernel::Reduce { .. } | Kernel::Matmul { .. } => is_fed,
        _ => false,
    }
}

/// A map stores any dtype, but an epilogue may not store narrow ones.
fn can_store(graph: &Graph, host: &Group, guest: &Group, backend: &dyn Backend) -> bool {
    let Node { kernel, inputs, .. } = host.node(graph);
    matches!(kernel, Kernel::Map(_))
        || graph.support(backend, kernel, inputs).is_some_and(|support| {
            guest.writes.iter().all(|&value| support.can_write(graph.values[value].form.dtype))
        })
}

fn accepts(graph: &Graph, host: &Group, guest: &Group, limits: Limits) -> bool {
    let (node, count) = (host.node(graph), host.count(graph));
    // Replacements stay apart, at the end of the plan, where they may overwrite what they replace.
    if guest.node(graph).fusable_program().is_none()
        || !node.fuses
        || guest.count(graph) != count
        || guest.replaces(graph) != host.replaces(graph)
    {
        return false;
    }
    let reads_own_position = guest.last.members.iter().all(|member| {
        let program = graph.nodes[member.node].fusable_program().expect("a member is a map");
        let mut fed =
            (0..).zip(&member.inputs).filter(|(_, view)| host.writes.contains(&view.value));
        fed.all(|(index, view)| view.is_identity(count) && !program.is_table(index))
    });
    reads_own_position && {
        let last = host.last.size.joined(&guest.last.size, &host.writes);
        host.fits(graph, [&host.terms.size, &last], host.writes.len() + guest.writes.len(), limits)
    }
}

fn share_a_large_input(graph: &Graph, host: &Group, guest: &Group) -> bool {
    fn views(group: &Group) -> impl Iterator<Item = &View> {
        group.last.members.iter().flat_map(|member| &member.inputs)
    }
    let mut large =
        views(guest).filter(|view| graph.values[view.value].has_memory() && view.is_large());
    large.any(|view| views(host).any(|theirs| theirs == view))
}

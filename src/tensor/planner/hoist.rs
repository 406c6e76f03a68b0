//! Brings together small maps with one program that need nothing from the plan, such as the casts of
//! a model's weights, so that `batch` can join them.

use rustc_hash::FxHashMap;

use super::batch::{MAX_PARTS, is_small_map};
use super::graph::{Graph, Liveness, Origin};
use super::{Step, memory};

/// At any step, results that were computed ahead of their turn take at most one part in this many of
/// the plan's peak, or else a negligible amount.
const PARTS_OF_PEAK: usize = 32;
const NEGLIGIBLE_BYTES: usize = 1 << 12;

/// The step that others move up to, and how many they are with it.
struct Leader {
    place: usize,
    parts: usize,
}

pub(super) fn hoist(graph: &Graph, steps: Vec<Step>) -> Vec<Step> {
    let (mut leaders, mut early_bytes) = (FxHashMap::default(), vec![0; steps.len()]);
    let allowance = (memory::peak_bytes(graph, &steps) / PARTS_OF_PEAK).max(NEGLIGIBLE_BYTES);
    let mut places = Vec::from_iter(0..steps.len());
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| is_free(graph, step)) {
        let specs = step.outputs.iter().map(|written| &graph.values[written.value].spec);
        let bytes: usize = specs.map(|spec| spec.bytes()).sum();
        match leaders.get_mut(&step.kernel) {
            Some(Leader { place, parts })
                if *parts < MAX_PARTS
                    && early_bytes[*place..index].iter().all(|&b| b + bytes <= allowance) =>
            {
                early_bytes[*place..index].iter_mut().for_each(|early| *early += bytes);
                (places[index], *parts) = (*place, *parts + 1);
            }
            _ => _ = leaders.insert(&step.kernel, Leader { place: index, parts: 1 }),
        }
    }
    let mut placed = Vec::from_iter(places.into_iter().zip(steps));
    placed.sort_by_key(|&(place, _)| place);
    placed.into_iter().map(|(_, step)| step).collect()
}

/// A replacement's maps stay at the end, where they can overwrite the old values.
fn is_free(graph: &Graph, step: &Step) -> bool {
    let mut inputs = step.inputs.iter().map(|view| &graph.values[view.value]);
    let mut outputs = step.outputs.iter().map(|written| &graph.values[written.value]);
    is_small_map(graph, step)
        && inputs.all(|input| !matches!(input.origin, Origin::Node(_)))
        && outputs.all(|output| output.liveness != Liveness::Replacing)
}

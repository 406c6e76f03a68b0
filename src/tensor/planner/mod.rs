//! Turns the jobs of one flush into kernels, and runs them.
//!
//! `capture` separates the jobs' structure, a graph, from their run-time values. A graph that is not in
//! the `cache` passes through `cse`, `inline`, `merge`, `casts`, `hoist`, `pair`, `memory` and `batch`
//! to become a plan, which `execute` runs.

mod batch;
mod cache;
mod capture;
mod casts;
mod cse;
mod describe;
mod execute;
mod graph;
mod group;
mod hoist;
mod inline;
mod key;
mod memory;
mod merge;
mod pair;
mod splice;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use smallvec::SmallVec;

pub(super) use self::cache::Plans;
use self::capture::Capture;
use self::cse::Duplicates;
use self::graph::{Graph, Liveness, Value, View};
use super::pending::{self, Job};
use super::prefetch::{Interest, WasRead};
use super::{Array, Device, profile};
use crate::backend::{Backend, Pass, StepCache};
use crate::ir::Kernel;
use crate::{Error, Result};

/// Arrays that take the place of others if all of them can be computed, as in an optimizer's step.
/// The old ones may then be overwritten. If not, they are intact, unless the device itself failed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Replacement<'a> {
    pub old: &'a [&'a Array],
    pub new: &'a [&'a Array],
}

impl Replacement<'_> {
    /// Runs this thread's pending work, and returns the first fault that the host meets in the new arrays.
    pub fn run(self) -> Result<()> {
        let mut devices = SmallVec::<[&Device; 2]>::new();
        for device in self.new.iter().map(|array| array.device()) {
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        match devices[..] {
            [device] => {
                let [old, new] = &[self.old, self.new].map(|arrays| {
                    Vec::from_iter(arrays.iter().flat_map(|array| array.and_imaginary()))
                });
                pending::flush_with(device, None, Replacement { old, new })
            }
            // One device's success does not show that its old arrays can go.
            _ => devices.into_iter().for_each(Device::flush),
        }
        self.new.iter().try_for_each(|array| array.known_fault())
    }
}

/// An array to return to if any of the pending ones that follow it cannot be computed.
pub(crate) struct Fallback {
    pub old: Array,
    pub new: Arc<[Array]>,
}

struct Plan {
    /// As it was recorded.
    graph: Graph,
    steps: Vec<Step>,
    /// One for each step.
    caches: Vec<StepCache>,
    duplicates: Duplicates,
    /// The first step that overwrites a donated value. All from there on [`Kernel::can_overwrite`].
    commit: Option<usize>,
    /// The small results that are ready well before the end, in order: each one's step and value.
    interests: Vec<(usize, usize, Interest)>,
}

/// One kernel, on values of the graph.
struct Step {
    kernel: Kernel,
    inputs: Vec<View>,
    outputs: SmallVec<[StepOutput; 3]>,
    /// The values that no later step reads.
    releases: Vec<usize>,
    fuses: bool,
}

#[derive(Clone, Copy)]
struct StepOutput {
    value: usize,
    /// The input whose buffer it takes.
    overwrites: Option<usize>,
}

impl Plan {
    fn new(capture: &Capture, backend: &dyn Backend, any: &WasRead) -> Self {
        let recorded = capture.graph();
        let (mut graph, duplicates) = cse::remove_duplicates(&recorded, &capture.slots);
        casts::absorb_widening(&mut graph, backend);
        let (graph, limits) = (&graph, backend.limits());
        let groups = merge::merge(graph, inline::inline(graph, limits), backend);
        let mut steps = splice::steps(graph, &groups);
        casts::absorb_rounding(graph, &mut steps, backend);
        let mut steps = pair::pair(graph, hoist::hoist(graph, steps), backend);
        memory::overwrite_dying_inputs(graph, &mut steps);
        let mut steps = batch::batch(graph, steps, limits.bindings);
        memory::release_dead_values(graph, &mut steps);
        let commit = steps.iter().position(|step| step.overwrites_donated(graph));
        let caches = steps.iter().map(|_| None).collect();
        let interests =
            early_results(graph, &steps[..commit.unwrap_or(steps.len())], steps.len(), any);
        Self { graph: recorded, steps, caches, duplicates, commit, interests }
    }

    fn stores(&self, value: usize) -> bool {
        self.steps.iter().flat_map(|step| &step.outputs).any(|written| written.value == value)
    }

    /// Whether it is right for a capture that has its key.
    fn suits(&self, capture: &Capture) -> bool {
        capture.kernels().eq(self.graph.nodes.iter().map(|node| &node.kernel))
            && self.duplicates.hold_for(&capture.slots)
    }
}

impl Step {
    /// How many sets of inputs and outputs its last program runs on.
    fn parts(&self) -> usize {
        self.kernel.last_program().map_or(1, |program| self.outputs.len() / program.outputs.len())
    }

    /// The inputs that come before those of its last program.
    fn operand_count(&self) -> usize {
        let reads = self.kernel.last_program().map_or(0, |program| program.input_count);
        self.inputs.len() - self.parts() * reads
    }

    fn overwritten(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().filter_map(|written| written.overwrites)
    }

    fn overwrites_donated(&self, graph: &Graph) -> bool {
        self.overwritten().any(|value| graph.values[value].is_donated())
    }
}

/// Among the first `steps` of `all`.
fn early_results(
    graph: &Graph,
    steps: &[Step],
    all: usize,
    any: &WasRead,
) -> Vec<(usize, usize, Interest)> {
    /// Fewer kernels take less time than the submission that a prefetch adds.
    const FEWEST_LATER_STEPS: usize = 4;
    const MOST_RESULTS: usize = 8;
    let early = steps.iter().take(all.saturating_sub(FEWEST_LATER_STEPS)).enumerate();
    let written =
        early.flat_map(|(index, step)| step.outputs.iter().map(move |own| (index, own.value)));
    let is_small =
        |own: &Value| own.liveness == Liveness::Held && own.spec.bytes() <= Interest::MAX_BYTES;
    let mut results = Vec::from_iter(written.filter(|&(_, value)| is_small(&graph.values[value])));
    // Scalars first, since the gradients of small parameters are held too.
    results.sort_by_key(|&(_, value)| graph.values[value].spec.count());
    results.truncate(MOST_RESULTS);
    results.sort_unstable();
    let is_scalar = |value: usize| graph.values[value].spec.count() == 1;
    let expects_read = results.iter().any(|&(_, value)| is_scalar(value)) && any.take();
    let interest = |value| Interest::new(expects_read && is_scalar(value), any);
    results.into_iter().map(|(index, value)| (index, value, interest(value))).collect()
}

/// Runs `jobs`, which are in order, and gives each value that is still held its contents. Returns
/// the first fault.
pub(super) fn run(
    device: &Device,
    pass: &mut dyn Pass,
    plans: &mut Plans,
    jobs: &[Arc<Job>],
    donations: (Replacement, &[Arc<Fallback>]),
) -> Option<Error> {
    let mut capture = Capture::new(jobs, donations);
    let plan = plans.get_or_make(&mut capture, |capture, was_read| {
        device.note_plan();
        Plan::new(capture, device.backend(), was_read)
    });
    let labels = profile::is_running(device).then(Vec::new);
    let (fault, labels) = execute::execute(plan, &mut capture, pass, labels);
    if let Some(labels) = labels {
        profile::note(device, &plan.describe(), &labels, &pass.timings());
    }
    fault
}

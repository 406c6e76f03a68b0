//! Checkpoints' recomputation: evicting arrays, and computing them again from the jobs that made them.
//!
//! This works below all derivatives, on recorded jobs. A random draw's seed and counter are inputs of
//! its job, and a matmul's precision is part of its kernel, so a replay gives the same bits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::{Contents, Storage};
use super::pending::{self, Job, JobOptions};
use super::{Array, Device, Scope};
use crate::ir::{Kernel, Layout, Output};

/// The jobs that lead to some evicted arrays. Their outputs are its values, numbered in order.
pub(super) struct Segment {
    /// The numbers of the scopes that it was recorded in, and its own last.
    scopes: Vec<u64>,
    steps: Mutex<Vec<Step>>,
}

struct Step {
    device: Device,
    kernel: Kernel,
    fuses: bool,
    inputs: SmallVec<[Input; 2]>,
    outputs: SmallVec<[Output; 1]>,
    first_value: usize,
    /// The values that no later step reads, and that were not evicted.
    releases: Vec<usize>,
}

enum Input {
    Value(usize, Layout),
    Kept(Array),
}

/// The jobs of a checkpoint that is still running.
#[derive(Default)]
struct JobTrace {
    scope: u64,
    steps: Vec<Step>,
    /// Each value's number, by its storage's address. The weak handle stops that address from being reused.
    values: FxHashMap<usize, (usize, Weak<Storage>)>,
    /// The segments of inner scopes, which may keep what this one makes.
    inner: Vec<Weak<Segment>>,
}

pub(super) fn note(job: &Job, results: &[Array]) {
    Scope::<JobTrace>::all().iter().for_each(|trace| trace.borrow_mut().add(job, results));
}

impl JobTrace {
    fn value_of(&self, array: &Array) -> Option<usize> {
        self.values.get(&array.address()).map(|&(value, _)| value)
    }

    fn add(&mut self, job: &Job, results: &[Array]) {
        let input = |array: &Array| match self.value_of(array) {
            Some(value) => Input::Value(value, array.layout.clone()),
            None => Input::Kept(array.clone()),
        };
        let step = Step {
            device: results[0].device().clone(),
            kernel: job.kernel.clone(),
            fuses: job.options.fuses,
            inputs: job.inputs.iter().map(input).collect(),
            outputs: job.outputs.clone(),
            first_value: self.values.len(),
            releases: Vec::new(),
        };
        for (value, array) in (step.first_value..).zip(results) {
            self.values.insert(array.address(), (value, Arc::downgrade(&array.storage)));
        }
        self.steps.push(step);
    }
}

/// While this lives, the jobs of its thread are traced.
pub(crate) struct JobTracer(Scope<JobTrace>);

impl JobTracer {
    pub fn begin() -> Self {
        static NEXT_SCOPE: AtomicU64 = AtomicU64::new(0);
        let scope = NEXT_SCOPE.fetch_add(1, Ordering::Relaxed);
        Self(Scope::enter(JobTrace { scope, ..JobTrace::default() }))
    }

    /// Gives `replace_saved` a function that turns an array made since `begin` into a placeholder without
    /// values, and leaves any other as it is. Only [`Recomputed::restore`] can use a placeholder.
    pub fn end(self, replace_saved: impl FnOnce(&mut dyn FnMut(&Array) -> Array)) {
        let (trace, mut outer) = (self.0.exit(), Scope::<JobTrace>::all());
        outer.retain(|other| other.borrow().scope < trace.scope);
        let scopes = outer.iter().map(|other| other.borrow().scope).chain([trace.scope]).collect();
        let segment = Arc::new(Segment { scopes, steps: Mutex::default() });
        outer.iter().for_each(|other| other.borrow_mut().inner.push(Arc::downgrade(&segment)));
        // Another thread could meet a placeholder before its steps are there.
        let mut steps = segment.steps.lock();
        let mut is_evicted = vec![false; trace.values.len()];
        let mut evict = |array: &Array| {
            let Some(value) = trace.value_of(array) else { return array.clone() };
            is_evicted[value] = true;
            let contents = Contents::Evicted(segment.clone(), value);
            Array::new(contents, array.dtype(), array.layout.clone(), array.device())
                .with_checks(array.checks.clone())
        };
        replace_saved(&mut evict);
        for inner in trace.inner.iter().filter_map(Weak::upgrade) {
            for input in inner.steps.lock().iter_mut().flat_map(|step| &mut step.inputs) {
                if let Input::Kept(array) = input {
                    *array = evict(array);
                }
            }
        }
        *steps = leading_to(is_evicted, trace.steps);
    }
}

fn leading_to(mut is_needed: Vec<bool>, mut steps: Vec<Step>) -> Vec<Step> {
    steps.reverse();
    steps.retain_mut(|step| {
        let own = step.first_value..step.first_value + step.outputs.len();
        if !is_needed[own.clone()].contains(&true) {
            return false;
        }
        let read = step.inputs.iter().filter_map(|input| match input {
            Input::Value(value, _) => Some(*value),
            Input::Kept(_) => None,
        });
        let is_last_use = |&value: &usize| !std::mem::replace(&mut is_needed[value], true);
        step.releases = own.chain(read).filter(is_last_use).collect();
        true
    });
    steps.reverse();
    steps
}

type Values = FxHashMap<usize, Array>;

/// The segments that one backward pass has replayed, and is still inside.
#[derive(Default)]
pub(crate) struct Recomputed(Vec<(Arc<Segment>, Values)>);

impl Recomputed {
    /// `array`, or if it is a placeholder, a new array with its recomputed values.
    pub fn restore(&mut self, array: &Array) -> Array {
        let (segment, value) = match &*array.storage.contents.lock() {
            Contents::Evicted(segment, value) => (segment.clone(), *value),
            _ => return array.clone(),
        };
        let known = self.0.iter().position(|(known, _)| Arc::ptr_eq(known, &segment));
        let place = known.unwrap_or_else(|| {
            self.0.retain(|(known, _)| segment.scopes.starts_with(&known.scopes));
            let values = self.replay(&segment);
            self.0.push((segment, values));
            self.0.len() - 1
        });
        self.0[place].1[&value].view(array.layout.clone()).with_checks(array.checks.clone())
    }

    fn replay(&mut self, segment: &Segment) -> Values {
        let mut values = Values::default();
        for step in segment.steps.lock().iter() {
            let input = |input: &Input| match input {
                Input::Value(value, layout) => values[value].view(layout.clone()),
                Input::Kept(array) => self.restore(array),
            };
            let inputs = step.inputs.iter().map(input).collect();
            let options = JobOptions { fuses: step.fuses, is_replay: true };
            let (kernel, outputs) = (step.kernel.clone(), step.outputs.clone());
            let results = pending::record_with(options, &step.device, kernel, inputs, outputs);
            values.extend((step.first_value..).zip(results));
            step.releases.iter().for_each(|value| _ = values.remove(value));
        }
        values
    }
}

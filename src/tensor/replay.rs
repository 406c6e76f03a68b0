//! Forgetting arrays, and computing them again from the kernels that made them.
//!
//! This works below all derivatives, on recorded jobs. A random draw's seed and counter are inputs of
//! its job, and a matmul's precision is part of its kernel, so a replay gives the same bits.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::{Contents, Storage};
use super::pending::{self, Job, Manner};
use super::{Array, Device, Scope};
use crate::ir::{Kernel, Layout, Output};

/// The jobs that lead to some forgotten arrays. Their outputs are its values, numbered in order.
pub(super) struct Script {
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
    /// The values that no later step reads, and that were not forgotten.
    releases: Vec<usize>,
}

enum Input {
    Value(usize, Layout),
    Kept(Array),
}

#[derive(Default)]
struct Draft {
    scope: u64,
    steps: Vec<Step>,
    /// Each value's number, by its storage's address. The weak handle keeps that address its own.
    values: FxHashMap<usize, (usize, Weak<Storage>)>,
    /// The scripts of inner scopes, which may keep what this one makes.
    inner: Vec<Weak<Script>>,
}

pub(super) fn note(job: &Job, results: &[Array]) {
    Scope::<Draft>::all().iter().for_each(|draft| draft.borrow_mut().add(job, results));
}

impl Draft {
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
            fuses: job.manner.fuses,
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

/// While this lives, the jobs of its thread are written down.
pub(crate) struct Rehearsal(Scope<Draft>);

impl Rehearsal {
    pub fn begin() -> Self {
        static NEXT_SCOPE: AtomicU64 = AtomicU64::new(0);
        let scope = NEXT_SCOPE.fetch_add(1, Ordering::Relaxed);
        Self(Scope::enter(Draft { scope, ..Draft::default() }))
    }

    /// Gives `holders` a function that turns an array that was made meanwhile into a stand-in without
    /// values, and leaves any other as it is. Only [`Replays::restore`] can use a stand-in.
    pub fn end(self, holders: impl FnOnce(&mut dyn FnMut(&Array) -> Array)) {
        let (draft, mut outer) = (self.0.exit(), Scope::<Draft>::all());
        outer.retain(|other| other.borrow().scope < draft.scope);
        let scopes = outer.iter().map(|other| other.borrow().scope).chain([draft.scope]).collect();
        let script = Arc::new(Script { scopes, steps: Mutex::default() });
        outer.iter().for_each(|other| other.borrow_mut().inner.push(Arc::downgrade(&script)));
        // Another thread could meet a stand-in before its steps are there.
        let mut steps = script.steps.lock();
        let mut is_forgotten = vec![false; draft.values.len()];
        let mut forget = |array: &Array| {
            let Some(value) = draft.value_of(array) else { return array.clone() };
            is_forgotten[value] = true;
            let contents = Contents::Forgotten(script.clone(), value);
            Array::new(contents, array.dtype(), array.layout.clone(), array.device())
                .with_checks(array.checks.clone())
        };
        holders(&mut forget);
        for inner in draft.inner.iter().filter_map(Weak::upgrade) {
            for input in inner.steps.lock().iter_mut().flat_map(|step| &mut step.inputs) {
                if let Input::Kept(array) = input {
                    *array = forget(array);
                }
            }
        }
        *steps = leading_to(is_forgotten, draft.steps);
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

/// The scripts that one backward pass has replayed, and is still inside.
#[derive(Default)]
pub(crate) struct Replays(Vec<(Arc<Script>, Values)>);

impl Replays {
    /// `array`, or if it is a stand-in, a new array with the values that it stands for.
    pub fn restore(&mut self, array: &Array) -> Array {
        let (script, value) = match &*array.storage.contents.lock() {
            Contents::Forgotten(script, value) => (script.clone(), *value),
            _ => return array.clone(),
        };
        let known = self.0.iter().position(|(known, _)| Arc::ptr_eq(known, &script));
        let place = known.unwrap_or_else(|| {
            self.0.retain(|(known, _)| script.scopes.starts_with(&known.scopes));
            let values = self.replay(&script);
            self.0.push((script, values));
            self.0.len() - 1
        });
        self.0[place].1[&value].view(array.layout.clone()).with_checks(array.checks.clone())
    }

    fn replay(&mut self, script: &Script) -> Values {
        let mut values = Values::default();
        for step in script.steps.lock().iter() {
            let input = |input: &Input| match input {
                Input::Value(value, layout) => values[value].view(layout.clone()),
                Input::Kept(array) => self.restore(array),
            };
            let inputs = step.inputs.iter().map(input).collect();
            let manner = Manner { fuses: step.fuses, is_replay: true };
            let (kernel, outputs) = (step.kernel.clone(), step.outputs.clone());
            let results = pending::record_in(manner, &step.device, kernel, inputs, outputs);
            values.extend((step.first_value..).zip(results));
            step.releases.iter().for_each(|value| _ = values.remove(value));
        }
        values
    }
}

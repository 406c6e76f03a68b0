//! From jobs to their graph and their run-time values, and from the results back to the arrays.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Replacement;
use super::graph::{Fate, Graph, Node, Origin, Value, View};
use crate::Result;
use crate::backend::Source;
use crate::ir::{Layout, Output};
use crate::tensor::Array;
use crate::tensor::array::{Contents, Storage};
use crate::tensor::pending::{Job, Manner};

/// What a value is during a run. It has nothing before it is computed and after it is released.
pub(super) type Slot = Option<Result<Source>>;

pub(super) struct Capture<'a> {
    pub graph: Graph,
    pub slots: Vec<Slot>,
    pub shifts: Vec<usize>,
    homes: Vec<Home<'a>>,
}

/// A value's storage, and how many handles on it are accounted for.
struct Home<'a> {
    storage: Handle<'a>,
    readers: usize,
    offers: usize,
}

enum Handle<'a> {
    Input(&'a Arc<Storage>),
    Output(&'a Weak<Storage>),
}

/// The numbers given so far: to values by their storage's address, and to shifts.
#[derive(Default)]
struct Numbers {
    values: FxHashMap<usize, usize>,
    shifts: FxHashMap<(usize, usize), usize>,
}

impl<'a> Capture<'a> {
    pub fn new(jobs: &'a [Arc<Job>], replacement: Replacement) -> Self {
        let values = jobs.iter().map(|job| job.inputs.len() + 1).sum();
        let mut capture = Self {
            graph: Graph {
                nodes: Vec::with_capacity(jobs.len()),
                values: Vec::with_capacity(values),
            },
            slots: Vec::with_capacity(values),
            shifts: vec![0],
            homes: Vec::with_capacity(values),
        };
        let mut numbers = Numbers::default();
        numbers.values.reserve(values);
        for (index, job) in jobs.iter().enumerate() {
            let inputs = job.inputs.iter().map(|array| capture.view(array, &mut numbers)).collect();
            let first = capture.slots.len();
            for (form, target) in job.outputs.iter().zip(&job.targets) {
                let value =
                    capture.add(form.clone(), Origin::Node(index), None, Handle::Output(target));
                numbers.values.insert(target.as_ptr().addr(), value);
            }
            let (kernel, outputs) = (job.kernel.clone(), first..capture.slots.len());
            let Manner { fuses, is_replay } = job.manner;
            capture.graph.nodes.push(Node { kernel, inputs, outputs, fuses, is_replay });
        }
        capture.note(replacement, &numbers);
        (0..capture.homes.len()).for_each(|value| capture.decide_fate(value));
        capture
    }

    fn add(&mut self, form: Output, origin: Origin, slot: Slot, storage: Handle<'a>) -> usize {
        self.graph.values.push(Value { form, origin, fate: Fate::Dropped });
        self.slots.push(slot);
        self.homes.push(Home { storage, readers: 0, offers: 0 });
        self.slots.len() - 1
    }

    fn view(&mut self, array: &'a Array, numbers: &mut Numbers) -> View {
        let value = *numbers.values.entry(array.address()).or_insert_with(|| {
            let source = array.source();
            let origin = match source {
                Ok(Source::Constant(_)) => Origin::Constant,
                Ok(Source::Addresses) => Origin::Addresses,
                _ => Origin::Memory,
            };
            self.add(
                Output::new(array.dtype(), &[]),
                origin,
                Some(source),
                Handle::Input(&array.storage),
            )
        });
        self.homes[value].readers += 1;
        let offset = array.layout.offset;
        if offset == 0 || matches!(self.graph.values[value].origin, Origin::Node(_)) {
            return View { value, shift: 0, layout: array.layout.clone() };
        }
        let shift = *numbers.shifts.entry((value, offset)).or_insert_with(|| {
            self.shifts.push(offset);
            self.shifts.len() - 1
        });
        View { value, shift, layout: Layout { offset: 0, ..array.layout.clone() } }
    }

    fn note(&mut self, replacement: Replacement, numbers: &Numbers) {
        let value_of = |array: &Array| numbers.values.get(&array.address()).copied();
        for new in replacement.new {
            match value_of(new) {
                Some(value) => self.graph.values[value].fate = Fate::Replacing,
                // An earlier flush failed to compute it, so the old arrays will stay.
                None if new.source().is_err() => return,
                None => {}
            }
        }
        replacement
            .old
            .iter()
            .copied()
            .filter_map(value_of)
            .for_each(|value| self.homes[value].offers += 1);
    }

    /// Where the jobs have every handle on a storage, no thread can come by another.
    fn decide_fate(&mut self, index: usize) {
        let (value, home) = (&mut self.graph.values[index], &self.homes[index]);
        if !value.has_memory() || value.fate == Fate::Replacing {
            return;
        }
        value.fate = match (&home.storage, &self.slots[index]) {
            (Handle::Output(storage), _) if storage.strong_count() == home.readers => Fate::Dropped,
            // Beside the storage and the slot, a repeat of the same op could have this buffer.
            (Handle::Input(storage), Some(Ok(Source::Buffer(buffer))))
                if Arc::strong_count(storage) == home.readers + home.offers
                    && Arc::strong_count(buffer) == 2 =>
            {
                value.form.shape.push(storage.len);
                if home.offers > 0 {
                    Fate::Offered
                } else {
                    *storage.contents.lock() = Contents::Taken;
                    Fate::Dropped
                }
            }
            _ => Fate::Held,
        };
    }

    /// Sets what the arrays of `value` hold, if any are left.
    pub fn publish(&self, value: usize, contents: Contents) {
        match self.homes[value].storage {
            Handle::Input(storage) => *storage.contents.lock() = contents,
            Handle::Output(storage) => {
                if let Some(storage) = storage.upgrade() {
                    *storage.contents.lock() = contents;
                }
            }
        }
    }
}

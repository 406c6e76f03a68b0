//! From jobs to their graph and their run-time values, and from the results back to the arrays.
//!
//! Most flushes find their plan in the cache, so the graph is built only on demand.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::graph::{Graph, Liveness, Node, Origin, Value, View};
use super::key::Key;
use super::{Fallback, Replacement};
use crate::Result;
use crate::backend::Source;
use crate::ir::{Kernel, Layout, Output};
use crate::tensor::Array;
use crate::tensor::array::{Contents, Fault, Storage};
use crate::tensor::pending::{Job, JobOptions};
use crate::tensor::prefetch::Watch;

/// What a value is during a run. It has nothing before it is computed and after it is released.
pub(super) type Slot = Option<Result<Source, Fault>>;

pub(super) struct Capture<'a> {
    jobs: &'a [Arc<Job>],
    /// The graph as words, for the plan cache. Kernels give only their hashes, and the offsets of
    /// `slices` are left out.
    pub key: Key,
    pub slots: Vec<Slot>,
    pub shifts: Vec<usize>,
    pub slices: Vec<Slice<'a>>,
    bindings: Vec<Binding<'a>>,
    /// For each input of each job, its value and its shift.
    reads: Vec<[usize; 2]>,
}

/// A read of part of a value that these jobs compute.
pub(super) struct Slice<'a> {
    read: usize,
    pub value: usize,
    array: &'a Array,
}

impl Slice<'_> {
    pub fn offset(&self) -> usize {
        self.array.layout.offset
    }

    /// The elements of the value that lie outside it.
    pub fn unread(&self) -> usize {
        self.array.storage.len.saturating_sub(self.array.layout.compact().count())
    }
}

/// A value's storage, and how many handles on it are accounted for.
struct Binding<'a> {
    storage: Handle<'a>,
    origin: Origin,
    liveness: Liveness,
    readers: usize,
    donations: usize,
}

#[derive(Clone, Copy)]
enum Handle<'a> {
    Input(&'a Arc<Storage>),
    Output(&'a Weak<Storage>, &'a Output),
}

/// The numbers given so far: to values by their storage's address, and to shifts.
#[derive(Default)]
struct Numbers {
    values: FxHashMap<usize, usize>,
    shifts: FxHashMap<(usize, usize), usize>,
}

impl<'a> Capture<'a> {
    pub fn new(
        jobs: &'a [Arc<Job>],
        (replacement, fallbacks): (Replacement, &[Arc<Fallback>]),
    ) -> Self {
        let values = jobs.iter().map(|job| job.inputs.len() + 1).sum();
        let mut capture = Self {
            jobs,
            key: Key::with_capacity(12 * values),
            slots: Vec::with_capacity(values),
            shifts: vec![0],
            slices: Vec::new(),
            bindings: Vec::with_capacity(values),
            reads: Vec::with_capacity(values),
        };
        let mut numbers = Numbers::default();
        numbers.values.reserve(values);
        capture.key.push(jobs.len());
        for (index, job) in jobs.iter().enumerate() {
            let JobOptions { fuses, is_replay } = job.options;
            capture.key.extend([
                FxBuildHasher.hash_one(&job.kernel) as usize,
                usize::from(fuses) + 2 * usize::from(is_replay),
                job.inputs.len(),
                job.outputs.len(),
            ]);
            job.inputs.iter().for_each(|array| capture.read(array, &mut numbers));
            for (spec, target) in job.outputs.iter().zip(&job.targets) {
                let value = capture.add(Origin::Node(index), None, Handle::Output(target, spec));
                numbers.values.insert(target.as_ptr().addr(), value);
                capture.key.extend([spec.dtype as usize, spec.shape.len()]);
                spec.shape.iter().for_each(|&size| capture.key.push(size));
            }
        }
        capture.note(replacement, &numbers);
        fallbacks.iter().for_each(|fallback| capture.note_fallback(fallback, &numbers));
        (0..capture.bindings.len()).for_each(|value| capture.decide_liveness(value));
        capture.bindings.iter().for_each(|binding| binding.append_to_key(&mut capture.key));
        capture
    }

    /// Makes the offset of one of [`Self::slices`] a run-time value.
    pub fn shift(&mut self, slice: usize) {
        let slice = &self.slices[slice];
        self.reads[slice.read][1] = self.shifts.len();
        self.shifts.push(slice.offset());
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.jobs.iter().map(|job| &job.kernel)
    }

    pub fn graph(&self) -> Graph {
        let (mut reads, mut end) = (self.reads.iter(), 0);
        let node = |job: &Arc<Job>| {
            let view = |array: &Array| {
                let &[value, shift] = reads.next().expect("one for each input");
                end = end.max(value + 1);
                let offset = array.layout.offset.wrapping_sub(self.shifts[shift]);
                View { value, shift, layout: Layout { offset, ..array.layout.clone() } }
            };
            let inputs = job.inputs.iter().map(view).collect();
            let outputs = end..end + job.outputs.len();
            end = outputs.end;
            let JobOptions { fuses, is_replay } = job.options;
            Node { kernel: job.kernel.clone(), inputs, outputs, fuses, is_replay }
        };
        let nodes = self.jobs.iter().map(node).collect();
        Graph { nodes, values: self.bindings.iter().map(Binding::value).collect() }
    }

    fn add(&mut self, origin: Origin, slot: Slot, storage: Handle<'a>) -> usize {
        self.slots.push(slot);
        let liveness = Liveness::Temporary;
        self.bindings.push(Binding { storage, origin, liveness, readers: 0, donations: 0 });
        self.slots.len() - 1
    }

    fn read(&mut self, array: &'a Array, numbers: &mut Numbers) {
        let value = *numbers.values.entry(array.address()).or_insert_with(|| {
            let source = array.source();
            let origin = match source {
                Ok(Source::Constant(_)) => Origin::Constant,
                Ok(Source::Iota) => Origin::Iota,
                _ => Origin::Memory,
            };
            self.add(origin, Some(source), Handle::Input(&array.storage))
        });
        self.bindings[value].readers += 1;
        let Layout { shape, strides, offset } = &array.layout;
        let origin = self.bindings[value].origin;
        let may_move =
            origin != Origin::Constant && (*offset != 0 || array.count() < array.storage.len);
        let mut shift = 0;
        match origin {
            Origin::Node(_) if may_move => {
                self.slices.push(Slice { read: self.reads.len(), value, array });
            }
            Origin::Memory | Origin::Iota if may_move => {
                shift = *numbers.shifts.entry((value, *offset)).or_insert_with(|| {
                    self.shifts.push(*offset);
                    self.shifts.len() - 1
                });
            }
            _ => {}
        }
        self.reads.push([value, shift]);
        self.key.extend([value, shift, 2 * shape.len() + usize::from(may_move)]);
        for (&size, &stride) in shape.iter().zip(strides) {
            self.key.extend([size, stride as usize]);
        }
    }

    fn note(&mut self, replacement: Replacement, numbers: &Numbers) {
        let value_of = |array: &Array| numbers.values.get(&array.address()).copied();
        for new in replacement.new {
            match value_of(new) {
                Some(value) => self.bindings[value].liveness = Liveness::Replacing,
                // An earlier flush failed to compute it, so the old arrays will stay.
                None if new.source().is_err() => return,
                None => {}
            }
        }
        for value in replacement.old.iter().copied().filter_map(value_of) {
            self.bindings[value].donations += 1;
        }
    }

    fn note_fallback(&mut self, Fallback { old, new }: &Fallback, numbers: &Numbers) {
        let value_of = |array: &Array| numbers.values.get(&array.address()).copied();
        let is_computed = |value: usize| matches!(self.bindings[value].origin, Origin::Node(_));
        if new.iter().all(|new| value_of(new).is_some_and(is_computed))
            && let Some(value) = value_of(old)
        {
            self.bindings[value].donations += 1;
        }
    }

    /// Where the jobs have every handle on a storage, a thread can come by another only through
    /// [`Array::rounded_once`]. That takes only what is in memory, and looks under the storage's lock.
    /// A donated value stays in memory for now, so it must have no weak handle either, and nothing takes it
    /// from a [`Fallback`] that a flush holds.
    fn decide_liveness(&mut self, index: usize) {
        let binding = &mut self.bindings[index];
        if !binding.origin.has_memory() || binding.liveness == Liveness::Replacing {
            return;
        }
        binding.liveness = match (binding.storage, &self.slots[index]) {
            (Handle::Output(storage, _), _) if storage.strong_count() == binding.readers => {
                Liveness::Temporary
            }
            // Beside the storage and the slot, a duplicate of the same op could have this buffer.
            (Handle::Input(storage), Some(Ok(Source::Buffer(buffer)))) => {
                let mut contents = storage.contents.lock();
                if Arc::strong_count(storage) != binding.readers + binding.donations
                    || Arc::strong_count(buffer) != 2
                    || binding.donations > 0 && Arc::weak_count(storage) > 0
                {
                    Liveness::Held
                } else if binding.donations > 0 {
                    Liveness::Donated
                } else {
                    *contents = Contents::Taken;
                    Liveness::Temporary
                }
            }
            _ => Liveness::Held,
        };
    }

    pub fn attach(&self, value: usize, watch: Box<Watch>) {
        if let Handle::Output(storage, _) = self.bindings[value].storage {
            _ = storage.upgrade().map(|storage| storage.watch.set(watch));
        }
    }

    /// Sets what the arrays of `value` hold, if any are left.
    pub fn publish(&self, value: usize, contents: Contents) {
        match self.bindings[value].storage {
            Handle::Input(storage) => *storage.contents.lock() = contents,
            Handle::Output(storage, _) => {
                if let Some(storage) = storage.upgrade() {
                    *storage.contents.lock() = contents;
                }
            }
        }
    }
}

impl Binding<'_> {
    /// The length of memory from outside that the plan may take.
    fn reusable_len(&self, storage: &Storage) -> Option<usize> {
        let is_reusable = matches!(self.liveness, Liveness::Temporary | Liveness::Donated);
        (self.origin == Origin::Memory && is_reusable).then_some(storage.len)
    }

    fn value(&self) -> Value {
        let spec = match self.storage {
            Handle::Input(storage) => {
                Output::new(storage.dtype, self.reusable_len(storage).as_slice())
            }
            Handle::Output(_, spec) => spec.clone(),
        };
        Value { spec, origin: self.origin, liveness: self.liveness }
    }

    /// Adds to the key what the jobs have not said of this value.
    fn append_to_key(&self, key: &mut Key) {
        key.push(self.liveness as usize);
        if let Handle::Input(storage) = self.storage {
            key.extend([
                storage.dtype as usize,
                usize::from(self.origin == Origin::Constant),
                usize::from(self.origin == Origin::Iota),
                self.reusable_len(storage).unwrap_or(0),
            ]);
        }
    }
}

//! Flushing before pending work holds too much external memory: uploads, and other threads' results.
//!
//! A pending job keeps its inputs alive, so a loop that takes in batches and reads nothing would hold
//! them all. When it is flushed depends on the thread's ops and handles, not on timing, so the loop is
//! cut at the same place each time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Array;
use super::pending::Job;

/// Work is flushed before it takes in another array, once it has this many arrays and bytes.
const ENOUGH_ARRAYS: usize = 2;
const ENOUGH_BYTES: usize = 8 << 20;
/// But not if it would store more than this many bytes for each that it frees.
const MAX_STORED_PER_FREED: usize = 2;

/// Who made a storage, until it has been counted as an external input.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Producer(pub u64);

impl Producer {
    /// It takes no memory, or has been counted, or lives on anyway.
    pub const NOBODY: Self = Self(0);
    pub const HOST: Self = Self(1);

    pub fn this_thread() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        thread_local! {
            static OWN: Producer = Producer(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        OWN.with(|own| *own)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ExternalInputs {
    arrays: usize,
    bytes: usize,
    /// The bytes at which to check again whether a flush pays. It grows, since a check visits every job.
    next_check: usize,
}

impl ExternalInputs {
    /// Those of `inputs` that `thread` did not produce, and that have not been counted.
    pub fn among(inputs: &[Array], thread: Producer) -> Self {
        let mut external = Self::default();
        for input in inputs {
            let producer = Producer(input.storage.producer.load(Ordering::Relaxed));
            if producer != Producer::NOBODY && producer != thread {
                input.mark_long_lived();
                external.add(Self { arrays: 1, bytes: stored_bytes(input), next_check: 0 });
            }
        }
        external
    }

    pub fn add(&mut self, more: Self) {
        self.arrays += more.arrays;
        self.bytes = self.bytes.saturating_add(more.bytes);
    }

    /// Whether `jobs`, which hold these, should run before `more` join them.
    pub fn should_flush_before(&mut self, more: Self, jobs: &[Weak<Job>]) -> bool {
        let enough_bytes = ENOUGH_BYTES.max(self.next_check);
        if more.arrays == 0 || self.arrays < ENOUGH_ARRAYS || self.bytes < enough_bytes {
            return false;
        }
        self.next_check = self.bytes.saturating_add(self.bytes / 4);
        pays_to_run(&Vec::from_iter(jobs.iter().filter_map(Weak::upgrade)))
    }
}

/// A flush frees the inputs that only its jobs hold, and stores every result that something else holds.
/// Amid an expression or an optimizer's step, those may be far larger, and would otherwise take no memory.
fn pays_to_run(jobs: &[Arc<Job>]) -> bool {
    let mut reads = FxHashMap::<usize, (&Array, usize)>::default();
    for input in jobs.iter().flat_map(|job| &job.inputs).filter(|input| input.has_storage()) {
        reads.entry(input.address()).or_insert((input, 0)).1 += 1;
    }
    let mut stored = 0usize;
    for (target, output) in jobs.iter().flat_map(|job| job.targets.iter().zip(&job.outputs)) {
        let readers = reads.remove(&target.as_ptr().addr()).map_or(0, |(_, count)| count);
        if target.strong_count() > readers {
            stored = stored.saturating_add(output.bytes());
        }
    }
    let unheld =
        reads.values().filter(|(input, count)| Arc::strong_count(&input.storage) == *count);
    let freed = unheld.map(|(input, _)| stored_bytes(input)).fold(0, usize::saturating_add);
    stored / MAX_STORED_PER_FREED < freed
}

fn stored_bytes(array: &Array) -> usize {
    array.storage.len.saturating_mul(array.dtype().size())
}

impl Array {
    /// Says that running the work that reads this array will not free it, as for a weight.
    pub fn mark_long_lived(&self) {
        self.storages().for_each(|own| own.producer.store(Producer::NOBODY.0, Ordering::Relaxed));
    }
}

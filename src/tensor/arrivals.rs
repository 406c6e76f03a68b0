//! Memory that reaches a thread's work from outside: uploads, and what other threads have made.
//!
//! A pending job keeps its inputs alive. So a loop that takes in batches and reads nothing would hold
//! them all, unless its work ran now and then. When it does depends on the thread's ops and handles, and not
//! on timing, so the loop is cut at the same place each time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Array;
use super::pending::Job;

/// Work runs unasked before it takes in another array, once it has this many, and this many bytes.
const ENOUGH_ARRAYS: usize = 2;
const ENOUGH_BYTES: usize = 8 << 20;
/// But not if it would store more than this many bytes for each that it frees.
const MAX_STORED_PER_FREED: usize = 2;

/// Who made a storage, until it has been counted as an arrival.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Maker(pub u64);

impl Maker {
    /// It takes no memory, or has been counted, or lives on anyway.
    pub const NOBODY: Self = Self(0);
    pub const HOST: Self = Self(1);

    pub fn this_thread() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        thread_local! {
            static OWN: Maker = Maker(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        OWN.with(|own| *own)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Arrivals {
    arrays: usize,
    bytes: usize,
    /// The bytes at which to ask again whether running pays. It grows, since asking looks at every job.
    next_look: usize,
}

impl Arrivals {
    /// Those of `inputs` that arrive at `thread` for the first time.
    pub fn among(inputs: &[Array], thread: Maker) -> Self {
        let mut arrivals = Self::default();
        for input in inputs {
            if ![Maker::NOBODY, thread]
                .contains(&Maker(input.storage.maker.load(Ordering::Relaxed)))
            {
                input.mark_long_lived();
                arrivals.add(Self { arrays: 1, bytes: stored_bytes(input), next_look: 0 });
            }
        }
        arrivals
    }

    pub fn add(&mut self, more: Self) {
        self.arrays += more.arrays;
        self.bytes = self.bytes.saturating_add(more.bytes);
    }

    /// Whether `jobs`, which hold these, should run before `more` join them.
    pub fn must_make_way_for(&mut self, more: Self, jobs: &[Weak<Job>]) -> bool {
        let enough_bytes = ENOUGH_BYTES.max(self.next_look);
        if more.arrays == 0 || self.arrays < ENOUGH_ARRAYS || self.bytes < enough_bytes {
            return false;
        }
        self.next_look = self.bytes.saturating_add(self.bytes / 4);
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
        self.storage.maker.store(Maker::NOBODY.0, Ordering::Relaxed);
    }
}

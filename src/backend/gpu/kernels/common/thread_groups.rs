//! How `thread_groups.wgsl` divides runs of terms among threads. A thread group is the threads that
//! reduce one run: a part of a workgroup, of any size, and unrelated to the hardware's subgroups.

use crate::backend::gpu::shader::{Source, THREADS, params};

/// With fewer terms a thread, the barriers cost more than the loads.
const MIN_TERMS: usize = 8;
/// With this many, the barriers hardly show.
const TARGET_TERMS: usize = 32;
/// A smaller thread group would read less than memory's smallest transfer, 32 bytes, at a time.
const MIN_COALESCED_THREADS: usize = 8;
/// A run is split, to occupy an idle device, down to this many terms a thread.
const SPLIT_TERMS: usize = 64;
/// Bounds the rounding error of a thread's sum, and its loop: lavapipe cuts long ones short.
const MAX_TERMS: usize = 1024;
/// Runs that lie side by side in memory are read this many at a time.
const INTERLEAVED_RUNS: usize = 32;
/// Workgroups wanted for each that the device runs at once, to hide the latency of memory.
const OVERSUBSCRIPTION: usize = 8;

params! {
    #[derive(Clone, Copy, Debug)]
    pub struct ThreadGroups {
        /// The threads of a group: a power of two.
        size: usize,
        /// How far apart they lie in their workgroup.
        step: usize,
    }
}

/// A run of terms cut into `count` chunks, none of them empty.
#[derive(Clone, Copy, Debug)]
pub struct Splits {
    pub count: usize,
    pub chunk: usize,
}

impl ThreadGroups {
    /// For kernels that have no thread groups.
    pub const NONE: Self = Self { size: 1, step: 1 };

    /// Neighbouring threads share a run, which suits terms that are adjacent in memory.
    pub fn adjacent(terms: usize) -> Self {
        Self { size: terms.div_ceil(MIN_TERMS).next_power_of_two().min(THREADS), step: 1 }
    }

    /// Like [`Self::adjacent`], but with more terms a thread where there are enough runs to keep the
    /// device busy.
    pub fn coarsened(runs: usize, terms: usize, multiprocessors: usize) -> Self {
        let (most, fewest) =
            (Self::adjacent(terms).size, terms.div_ceil(TARGET_TERMS).max(MIN_COALESCED_THREADS));
        let to_fill = (OVERSUBSCRIPTION * multiprocessors * THREADS).div_ceil(runs);
        Self { size: fewest.max(to_fill).next_power_of_two().min(most), step: 1 }
    }

    /// How many of a run's terms a thread takes at once: all, if that is few enough.
    pub fn batch(self, terms: usize) -> usize {
        terms.div_ceil(self.size).next_multiple_of(MIN_TERMS).min(TARGET_TERMS)
    }

    /// Neighbouring threads take neighbouring runs, `runs` to a workgroup.
    pub fn interleaved(runs: usize) -> Self {
        Self { size: THREADS / runs, step: runs }
    }

    /// Thread groups and splits for `runs` runs of `terms` terms.
    pub fn plan(
        runs: usize,
        terms: usize,
        runs_are_adjacent: bool,
        multiprocessors: usize,
    ) -> (Self, Splits) {
        let thread_groups = if runs_are_adjacent {
            let fewest = THREADS / Self::adjacent(terms).size;
            Self::interleaved(runs.next_power_of_two().min(INTERLEAVED_RUNS).max(fewest))
        } else {
            Self::coarsened(runs, terms, multiprocessors)
        };
        let terms_each = terms.div_ceil(thread_groups.size);
        let to_fill = (OVERSUBSCRIPTION * multiprocessors / thread_groups.workgroups(runs))
            .min(terms_each / SPLIT_TERMS);
        let wanted = to_fill.max(terms_each.div_ceil(MAX_TERMS));
        (thread_groups, Splits::new(terms, wanted, thread_groups.size))
    }

    pub fn workgroups(self, runs: usize) -> usize {
        runs.div_ceil(THREADS / self.size)
    }
}

impl Splits {
    /// At most `wanted` chunks, each a multiple of `unit` long.
    pub fn new(terms: usize, wanted: usize, unit: usize) -> Self {
        let chunk = terms.div_ceil(wanted.max(1)).next_multiple_of(unit);
        Self { count: terms.div_ceil(chunk), chunk }
    }
}

impl Source {
    pub fn thread_groups(self) -> Self {
        self.include(include_str!("thread_groups.wgsl"))
    }
}

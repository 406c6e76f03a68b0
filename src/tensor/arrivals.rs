//! Memory that reaches a thread's work from outside: uploads, and what other threads have made.
//!
//! A pending job keeps its inputs alive. So a loop that takes in batches and reads nothing would hold
//! them all, unless its work ran now and then. When it does depends on the thread's own ops alone, so
//! the loop is cut at the same place each time.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Array;

/// Work runs unasked before it takes in another array, once it has this many, and this many bytes.
const ENOUGH_ARRAYS: usize = 2;
const ENOUGH_BYTES: usize = 8 << 20;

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
                arrivals.add(Self { arrays: 1, bytes: input.storage.len * input.dtype().size() });
            }
        }
        arrivals
    }

    pub fn add(&mut self, more: Self) {
        self.arrays += more.arrays;
        self.bytes = self.bytes.saturating_add(more.bytes);
    }

    /// Whether the work that holds these should run before `more` join them.
    pub fn must_make_way_for(self, more: Self) -> bool {
        more.arrays > 0 && self.arrays >= ENOUGH_ARRAYS && self.bytes >= ENOUGH_BYTES
    }
}

impl Array {
    /// Says that running the work that reads this array will not free it, as for a weight.
    pub fn mark_long_lived(&self) {
        self.storage.maker.store(Maker::NOBODY.0, Ordering::Relaxed);
    }
}

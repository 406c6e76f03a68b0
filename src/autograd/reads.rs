//! Noticing that a user's code has taken values out of tensors, where no derivative can follow them.

use std::cell::Cell;

use super::Tensor;

/// What some code has read.
#[derive(Clone, Copy)]
pub(crate) struct Reads {
    pub any: bool,
    /// Whether a derivative of such a tensor was being taken.
    pub with_history: bool,
}

thread_local! {
    /// How many reads there have been of each kind.
    static COUNTS: Cell<[u64; 2]> = const { Cell::new([0; 2]) };
}

pub(super) fn note(tensor: &Tensor) {
    let [all, with_history] = COUNTS.get();
    COUNTS.set([all + 1, with_history + u64::from(tensor.is_traced())]);
}

impl Reads {
    pub fn during<R>(body: impl FnOnce() -> R) -> (R, Self) {
        let (before, result, after) = (COUNTS.get(), body(), COUNTS.get());
        (result, Self { any: after[0] > before[0], with_history: after[1] > before[1] })
    }
}

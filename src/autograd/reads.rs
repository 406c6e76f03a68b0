//! Noticing that a user's code has taken values out of tensors, where no derivative can follow them.

use super::Tensor;
use crate::tensor::Scope;

/// What some code has read.
#[derive(Default)]
pub(crate) struct Reads {
    pub any: bool,
    /// Whether a derivative of such a tensor was being taken.
    pub with_history: bool,
}

pub(super) fn note(tensor: &Tensor) {
    for reads in Scope::<Reads>::all() {
        let mut reads = reads.borrow_mut();
        reads.any = true;
        reads.with_history |= tensor.is_traced();
    }
}

impl Reads {
    pub fn during<R>(body: impl FnOnce() -> R) -> (R, Self) {
        let scope = Scope::enter(Self::default());
        (body(), scope.exit())
    }
}

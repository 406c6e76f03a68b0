//! State that is saved, but not trained.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use super::{Param, Tensor};
use crate::tensor::{Array, Doubts, Guard};

/// A module's state that is saved and loaded with its parameters but never trained, such as a
/// running mean. It keeps no history, so one that is updated from tracked values takes flat memory.
///
/// A clone is the same buffer.
#[derive(Clone)]
pub struct Buffer(pub(super) Param);

impl Buffer {
    /// A new buffer that starts at the values of `initial`.
    #[track_caller]
    pub fn new(initial: impl Borrow<Tensor>) -> Self {
        Self(Param::holding(initial.borrow().values("Buffer::new").clone()))
    }

    /// The current value, which is a constant to every derivative.
    pub fn value(&self) -> Tensor {
        self.0.array().into()
    }

    /// Replaces the value with one of the same shape, dtype and device.
    #[track_caller]
    pub fn set(&self, value: impl Borrow<Tensor>) {
        self.0.assign("Buffer::set", value.borrow());
    }

    /// Replaces every buffer's value, unless there is a fault behind one of the new ones.
    /// What else is computed from that fault reports it.
    #[track_caller]
    pub(crate) fn update_all<const N: usize>(op: &str, updates: [(&Self, &Tensor); N]) {
        let mut arrays = Vec::new();
        for (_, value) in updates {
            arrays.push(value.detach().values(op).clone());
        }
        let proceed = Guard::new(arrays.iter()).passed(arrays[0].device());
        let kept = Arc::<[_]>::from_iter(updates.iter().zip(&arrays).map(|((buffer, _), new)| {
            let [kept] = Array::map([&proceed, new, &buffer.0.array()], |[proceed, new, old]| {
                [proceed.select(new.cast_like(old), old)]
            });
            kept.with_doubts(Doubts::default())
        }));
        // The device undoes the update for the faults that it finds, and the host for its own.
        for ((buffer, _), new) in updates.iter().zip(&*kept) {
            buffer.0.replace_tentatively(new.clone(), kept.clone());
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.value()).finish()
    }
}

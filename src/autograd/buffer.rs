//! State that is saved, but not trained.

use std::borrow::Borrow;
use std::fmt;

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

    /// Replaces every buffer's value, unless the device finds a fault behind one of the new ones.
    /// What else is computed from that fault reports it.
    #[track_caller]
    pub(crate) fn update_all<const N: usize>(op: &str, updates: [(&Self, &Tensor); N]) {
        let mut arrays = Vec::new();
        for (_, value) in updates {
            arrays.push(value.detach().values(op).clone());
        }
        let proceed = Guard::new(arrays.iter()).passed(arrays[0].device());
        for ((buffer, _), new) in updates.iter().zip(&arrays) {
            let [kept] = Array::map([&proceed, new, &buffer.0.array()], |[proceed, new, old]| {
                [proceed.select(new.cast_like(old), old)]
            });
            buffer.0.replace(kept.with_doubts(Doubts::default()));
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.value()).finish()
    }
}

//! State that is saved, but not trained.

use std::borrow::Borrow;
use std::fmt;

use super::Param;
use crate::autograd::Tensor;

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

    /// Replaces the value with one of the same shape, dtype and device, as [`Param::set`] does.
    #[track_caller]
    pub fn set(&self, value: impl Borrow<Tensor>) {
        self.0.assign("Buffer::set", value.borrow());
    }

    pub(crate) fn as_param(&self) -> &Param {
        &self.0
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.value()).finish()
    }
}

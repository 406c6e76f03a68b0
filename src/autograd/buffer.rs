//! State that is saved, but not trained.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use super::{Locks, Param, Tensor};
use crate::ir::{Func, Reducer};
use crate::tensor::{Array, DeferredChecks, Guard};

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

    /// Replaces the buffers' values with what `update` makes of them, unless one of those is not finite
    /// or has a fault behind it. What else is computed from that fault reports it. The new floats have one
    /// shape.
    #[track_caller]
    pub(crate) fn update_all<const N: usize>(
        op: &str,
        buffers: [&Self; N],
        update: impl FnOnce(&[Tensor; N]) -> [Tensor; N],
    ) {
        let mut locks = Locks::of(buffers.map(|buffer| &buffer.0));
        let old = buffers.map(|buffer| Tensor::from(locks.array(&buffer.0)));
        let mut new = update(&old);
        let mut is_finite: Option<Tensor> = None;
        for (new, old) in new.iter_mut().zip(&old) {
            *new = new.detach().to_dtype(old.dtype());
            if new.dtype().is_float() {
                is_finite = is_finite.into_iter().chain([new.isfinite()]).reduce(|a, b| a & b);
            }
        }
        let passed = Guard::new(new.iter().map(Tensor::whole_batch)).passed(old[0].device());
        // In i32, since a reduction's epilogue cannot store a bool.
        let conditions = is_finite.into_iter().fold(Tensor::from(passed), |all, more| all & more);
        let proceed = conditions.values(op).widened().fold_all(Reducer::Min);
        let kept = Arc::<[_]>::from_iter(new.iter().zip(&old).map(|(new, old)| {
            let [kept] =
                Array::map([&proceed, new.values(op), old.array()], |[proceed, new, old]| {
                    [proceed.is(Func::Ne, 0).select(new, old)]
                });
            kept.with_checks(DeferredChecks::default())
        }));
        // The device undoes the update for the faults that it finds, and the host for its own.
        for (buffer, new) in buffers.iter().zip(&*kept) {
            locks.replace_tentatively(&buffer.0, new.clone(), kept.clone(), None);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.value()).finish()
    }
}

//! Updating running statistics, which a bad batch must not spoil.

use std::sync::Arc;

use crate::autograd::Tensor;
use crate::ir::{Func, Reducer};
use crate::module::{Buffer, Locks};
use crate::tensor::{Array, CheckGate, DeferredChecks};

impl Buffer {
    /// Replaces the buffers' values with what `update` makes of them, unless one of those is not finite
    /// or has a fault behind it. What else is computed from that fault reports it. The new floats have one
    /// shape.
    #[track_caller]
    pub(crate) fn update_all<const N: usize>(
        op: &str,
        buffers: [&Self; N],
        update: impl FnOnce(&[Tensor; N]) -> [Tensor; N],
    ) {
        let mut locks = Locks::of(buffers.map(Self::as_param));
        let old = buffers.map(|buffer| Tensor::from(locks.array(buffer.as_param())));
        let mut new = update(&old);
        let mut is_finite: Option<Tensor> = None;
        for (new, old) in new.iter_mut().zip(&old) {
            *new = new.detach().to_dtype(old.dtype());
            if new.dtype().is_float() {
                is_finite = is_finite.into_iter().chain([new.isfinite()]).reduce(|a, b| a & b);
            }
        }
        let passed = CheckGate::new(new.iter().map(Tensor::whole_batch)).passed(old[0].device());
        // In i32, since a reduction's epilogue cannot store a bool.
        let conditions = is_finite.into_iter().fold(Tensor::from(passed), |all, more| all & more);
        let proceed = conditions.values(op).widened().fold_all(Reducer::Min);
        let kept = Arc::<[_]>::from_iter(new.iter().zip(&old).map(|(new, old)| {
            let [kept] =
                Array::map([&proceed, new.values(op), old.whole_batch()], |[proceed, new, old]| {
                    [proceed.is(Func::Ne, 0).select(new, old)]
                });
            kept.with_checks(DeferredChecks::default())
        }));
        // The device undoes the update for the faults that it finds, and the host for its own.
        for (buffer, new) in buffers.iter().zip(&*kept) {
            locks.replace_tentatively(buffer.as_param(), new.clone(), kept.clone(), None);
        }
    }
}

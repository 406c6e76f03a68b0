//! The numbers of a step that depend on its count. The device keeps that, since it decides whether a step is skipped.

use super::step::{Update, find_or_add};
use crate::Tensor;
use crate::tensor::Array;

/// What one step has made of `N` pieces of state that are numbers. Parameters that have always been stepped together
/// share those, and so need the work done only once.
pub(super) struct SharedNumbers<const N: usize, T>(Vec<([Option<Array>; N], Array, T)>);

impl<const N: usize, T> SharedNumbers<N, T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// What `compute` makes of the state with these names, each of which starts at the value beside it.
    pub fn of(
        &mut self,
        update: &Update,
        state: [(&str, f64); N],
        compute: impl FnOnce([Tensor; N]) -> T,
    ) -> &T {
        let (known, like) =
            (state.map(|(name, _)| update.known(name)), update.value.scalar_like(0.0));
        let is_same = |(a, b): (&Option<Array>, &Option<Array>)| match (a, b) {
            (Some(a), Some(b)) => a.shares_storage_with(b) && a.layout() == b.layout(),
            _ => a.is_none() && b.is_none(),
        };
        let serves = |(before, other, _): &([Option<Array>; N], Array, T)| {
            (other.dtype(), other.device()) == (like.dtype(), like.device())
                && before.iter().zip(&known).all(is_same)
        };
        let or_first = |index: usize| {
            known[index].clone().unwrap_or_else(|| like.scalar_like(state[index].1)).into()
        };
        &find_or_add(&mut self.0, serves, || {
            (known.clone(), like.clone(), compute(std::array::from_fn(or_first)))
        })
        .2
    }
}

impl Update<'_> {
    /// `new` if the step goes ahead, and otherwise `old`.
    pub fn unless_skipped(&self, new: &Tensor, old: &Tensor) -> Array {
        Tensor::from(self.proceed.clone()).where_(new, old).values("step").clone()
    }
}

/// `1 − betaᶜᵒᵘⁿᵗ`, for a count of at least 1.
pub(super) fn bias_correction(beta: f64, count: &Tensor) -> Tensor {
    -(count * beta.ln()).expm1()
}

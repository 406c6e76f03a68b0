//! Gradients as a value.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Index};

use super::level::Level;
use super::{Param, Tensor, Weights};

/// What [`Tensor::backward`] returns. Index it with a `&Param` or a marked `&Tensor`.
///
/// To accumulate over micro-batches, add them up from `Gradients::default()`, which has none.
#[derive(Clone, Default)]
#[must_use = "backward changes no tensor: pass its result to an optimizer, or index it"]
pub struct Gradients {
    /// In a fixed order, so that their sums have the same plan at every step.
    by_node: BTreeMap<u64, Tensor>,
}

impl Gradients {
    pub(super) fn new(by_node: BTreeMap<u64, Tensor>) -> Self {
        Self { by_node }
    }

    /// The gradient of `key`, if the loss depends on it.
    pub fn get(&self, key: &impl GradientKey) -> Option<&Tensor> {
        self.by_node.get(&key.node_id()?)
    }

    /// Sets the gradient of `param`, which must have its shape, dtype and device.
    #[track_caller]
    pub fn insert(&mut self, param: &Param, gradient: Tensor) {
        assert!(
            gradient.is_like(&param.array().into()),
            "Gradients::insert: {gradient:?} does not fit {param:?}"
        );
        self.by_node.insert(param.id(), gradient);
    }

    /// Takes out the gradient of `key`, so that an optimizer leaves that parameter alone.
    pub fn remove(&mut self, key: &impl GradientKey) -> Option<Tensor> {
        self.by_node.remove(&key.node_id()?)
    }

    /// What `change` makes of each gradient, as in `grads.map(|g| g / loss_scale)`.
    #[track_caller]
    pub fn map(&self, mut change: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut by_node = BTreeMap::new();
        for (&id, old) in &self.by_node {
            let new = change(old);
            assert!(new.is_like(old), "Gradients::map: cannot replace {old:?} with {new:?}");
            by_node.insert(id, new);
        }
        Self { by_node }
    }
}

impl<K: GradientKey> Index<&K> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, key: &K) -> &Tensor {
        let Some(gradient) = self.get(key) else {
            panic!("no gradient: {}", key.explain_absence())
        };
        gradient
    }
}

impl AddAssign for Gradients {
    #[track_caller]
    fn add_assign(&mut self, other: Self) {
        for (id, gradient) in other.by_node {
            let sum = match self.by_node.get(&id) {
                Some(so_far) => {
                    assert!(
                        so_far.is_like(&gradient),
                        "cannot add gradient {gradient:?} to {so_far:?}"
                    );
                    so_far.plus(&gradient)
                }
                None => gradient,
            };
            self.by_node.insert(id, sum);
        }
    }
}

impl Add for Gradients {
    type Output = Self;

    #[track_caller]
    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Sum for Gradients {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// For an optimizer, the gradients that a transform found.
impl From<Weights> for Gradients {
    #[track_caller]
    fn from(weights: Weights) -> Self {
        weights.expect_fit("Gradients::from");
        Self::new(weights.by_param().map(|(param, value)| (param.id(), value.clone())).collect())
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.by_node.values()).finish()
    }
}

/// What has a gradient: a [`Param`], or a [`Tensor`] that was marked by
/// [`requires_grad`](Tensor::requires_grad) or [`including`](crate::BackwardOptions::including).
pub trait GradientKey: sealed::Key {}

mod sealed {
    pub trait Key {
        fn node_id(&self) -> Option<u64>;
        fn explain_absence(&self) -> String;
    }
}

impl GradientKey for Tensor {}
impl GradientKey for Param {}

impl sealed::Key for Tensor {
    fn node_id(&self) -> Option<u64> {
        self.node_at(&Level::TAPE).map(|node| node.id)
    }

    fn explain_absence(&self) -> String {
        match self.node_at(&Level::TAPE) {
            None => format!(
                "{self:?} has no history; compute the loss from the tensor that requires_grad() \
                 returns, and index with that"
            ),
            Some(node) if node.is_wanted() => unused(self),
            Some(_) => format!(
                "{self:?} is an intermediate value; name it in BackwardOptions::including, or mark \
                 it with requires_grad() before the loss uses it. If you did, the loss does not \
                 depend on it"
            ),
        }
    }
}

impl sealed::Key for Param {
    fn node_id(&self) -> Option<u64> {
        Some(self.id())
    }

    fn explain_absence(&self) -> String {
        if self.is_frozen() { format!("{self:?} is frozen") } else { unused(self) }
    }
}

fn unused(key: &impl fmt::Debug) -> String {
    format!(
        "the loss does not depend on {key:?}, or only through detach, no_grad or integers; \
         Gradients::get allows that"
    )
}

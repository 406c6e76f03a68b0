//! Gradients as a value.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Index};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::level::Level;
use super::{Tensor, check_like};
use crate::ir::DType;
use crate::tensor::{Array, DeferredChecks, Device};

/// What [`Tensor::backward`] returns. Index it with a `&Param` or a marked `&Tensor`.
///
/// To accumulate over micro-batches, add them up from `Gradients::default()`, which has none.
#[derive(Clone, Default)]
#[must_use = "backward changes no tensor: pass its result to an optimizer, or index it"]
pub struct Gradients {
    /// In a fixed order, so that their sums have the same plan at every step.
    by_node: BTreeMap<u64, Gradient>,
    /// If a loss scaler made any of them, a rank-0 i32: how many of its passes overflowed.
    overflows: Option<Array>,
    /// The state of each such scaler, which an overflow on another rank must update.
    scalers: Vec<Weak<Mutex<ScaleState>>>,
}

/// What a loss scaler carries from step to step, in arrays of rank 0.
#[derive(Clone, Debug)]
pub(crate) struct ScaleState {
    pub scale: Array,
    /// The good steps since the scale was last due to change, or minus the steps skipped in a row.
    pub streak: Array,
    pub skipped: Array,
}

/// One gradient, which may still be multiplied by a loss scale.
///
/// A step stores every pending value that is held. So the division is recorded only on demand, and an
/// optimizer's own copy of it fuses into the update.
#[derive(Clone)]
pub(crate) struct Gradient {
    stored: Tensor,
    scale: Option<Array>,
    unscaled: OnceLock<Tensor>,
}

impl Gradient {
    /// The values, perhaps scaled.
    #[track_caller]
    pub fn stored(&self, op: &str) -> &Array {
        self.stored.values(op)
    }

    /// The unscaled gradient, not cached here.
    pub fn transient(&self) -> Tensor {
        let Some(scale) = &self.scale else { return self.stored.clone() };
        let unscale = |scaled: &Array| {
            let [unscaled] = Array::map([scaled, scale], |[scaled, scale]| {
                let wide = scaled.widened();
                [(wide / scale.cast_like(wide)).cast_like(scaled)]
            });
            unscaled
        };
        self.stored.array().map_parts(unscale).into()
    }

    fn cached(&self) -> &Tensor {
        if self.scale.is_none() {
            return &self.stored;
        }
        self.unscaled.get_or_init(|| self.transient())
    }
}

impl From<Tensor> for Gradient {
    fn from(stored: Tensor) -> Self {
        Self { stored, scale: None, unscaled: OnceLock::new() }
    }
}

impl Gradients {
    pub(crate) fn new(by_node: impl IntoIterator<Item = (u64, Tensor)>) -> Self {
        let by_node = by_node.into_iter().map(|(id, gradient)| (id, gradient.into())).collect();
        Self { by_node, ..Self::default() }
    }

    /// The gradient of `key`, if the loss depends on it.
    pub fn get(&self, key: &impl GradientKey) -> Option<&Tensor> {
        self.entry(key).map(Gradient::cached)
    }

    /// Takes out the gradient of `key`, so that an optimizer leaves that parameter alone.
    pub fn remove(&mut self, key: &impl GradientKey) -> Option<Tensor> {
        self.by_node.remove(&key.node_id()?).map(|gradient| gradient.transient())
    }

    /// What `change` makes of each gradient, as in `grads.map(|g| g.clamp(-1, 1))`.
    #[track_caller]
    pub fn map(&self, mut change: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut by_node = BTreeMap::new();
        for (&id, old) in &self.by_node {
            let old = &old.transient();
            let new = change(old);
            check_like!(new, old, "Gradients::map: cannot replace {old:?} with {new:?}");
            by_node.insert(id, new.into());
        }
        Self { by_node, overflows: self.overflows.clone(), scalers: self.scalers.clone() }
    }

    /// If a [`LossScaler`](crate::optim::LossScaler) made any of these, a bool of rank 0: whether one was
    /// infinite or NaN then, or all had vanished under a scale that had fallen far. It outlasts every change to them.
    ///
    /// Where it is true, the optimizers of this crate skip their step. One of your own should too.
    pub fn overflowed(&self) -> Option<Tensor> {
        self.overflows.as_ref().map(|count| count.cast(DType::Bool).into())
    }

    pub(crate) fn entry(&self, key: &impl GradientKey) -> Option<&Gradient> {
        self.by_node.get(&key.node_id()?)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Gradient> + Clone {
        self.by_node.values()
    }

    pub(crate) fn set(&mut self, node_id: u64, gradient: Tensor) {
        self.by_node.insert(node_id, gradient.into());
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(u64) -> bool) {
        self.by_node.retain(|&node_id, _| keeps(node_id));
    }

    pub(crate) fn scalers(&self) -> Vec<Arc<Mutex<ScaleState>>> {
        self.scalers.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn set_overflowed(&mut self, overflowed: bool, device: &Device) {
        let count = i64::from(overflowed).into();
        self.overflows = Some(Array::constant(count, DType::I32, &[], device));
    }

    /// Makes every gradient, none of which has history, depend on `checks`.
    pub(crate) fn share_checks(&mut self, checks: &DeferredChecks) {
        for gradient in self.by_node.values_mut() {
            let array = gradient.stored.whole_batch();
            gradient.stored =
                array.clone().with_checks(DeferredChecks::merge([array.checks(), checks])).into();
        }
    }

    /// Marks these as the gradients of a loss that was multiplied by `scale`, and detaches them.
    pub(crate) fn scaled_by(
        mut self,
        scale: &Array,
        overflows: Array,
        scaler: &Arc<Mutex<ScaleState>>,
    ) -> Self {
        for gradient in self.by_node.values_mut() {
            gradient.stored = gradient.stored.detach();
            gradient.scale = Some(scale.to_device(gradient.stored.device()));
        }
        Self { overflows: Some(overflows), scalers: vec![Arc::downgrade(scaler)], ..self }
    }
}

impl<K: GradientKey> Index<&K> for Gradients {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, key: &K) -> &Tensor {
        let Some(gradient) = self.get(key) else {
            mistake!(Value, "no gradient: {}", key.explain_absence())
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
                    let (old, new) = (so_far.transient(), gradient.transient());
                    check_like!(old, &new, "cannot add gradient {new:?} to {old:?}");
                    old.plus(&new).into()
                }
                None => gradient,
            };
            self.by_node.insert(id, sum);
        }
        self.overflows = self.overflows.take().into_iter().chain(other.overflows).reduce(|a, b| {
            let [sum] = Array::map([&a, &b.to_device(a.device())], |[a, b]| [a + b]);
            sum
        });
        for scaler in other.scalers {
            if !self.scalers.iter().any(|known| known.ptr_eq(&scaler)) {
                self.scalers.push(scaler);
            }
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

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries().map(|gradient| &gradient.stored)).finish()
    }
}

/// What has a gradient: a [`Param`](crate::Param), or a [`Tensor`] that was marked by
/// [`requires_grad`](Tensor::requires_grad) or [`including`](crate::BackwardOptions::including).
pub trait GradientKey: Key {}

/// No other crate can name this, which seals [`GradientKey`].
pub trait Key {
    fn node_id(&self) -> Option<u64>;
    fn explain_absence(&self) -> String;
}

impl GradientKey for Tensor {}

impl Key for Tensor {
    fn node_id(&self) -> Option<u64> {
        self.node_at(&Level::TAPE).map(|node| node.id)
    }

    fn explain_absence(&self) -> String {
        match self.node_at(&Level::TAPE) {
            None => format!(
                "{self:?} has no history; compute the loss from the tensor that requires_grad() \
                 returns, and index with that"
            ),
            Some(node) if node.requires_grad() => unused(self),
            Some(_) => format!(
                "{self:?} is an intermediate value; name it in BackwardOptions::including, or mark \
                 it with requires_grad() before the loss uses it. If you did, the loss does not \
                 depend on it"
            ),
        }
    }
}

pub(crate) fn unused(key: &impl fmt::Debug) -> String {
    format!(
        "the loss does not depend on {key:?}, or only through detach, no_grad or integers; \
         Gradients::get allows that"
    )
}

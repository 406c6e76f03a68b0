//! Averaging a model's weights over its steps.

use std::fmt;

use super::fraction;
use crate::io::{StateVisitor, Stateful};
use crate::module::{Locks, snapshot, stored_values};
use crate::tensor::{Array, Replacement};
use crate::{Module, ModuleExt, Param, Tensor};

/// A copy of a model whose parameters are averages of that model's, as in
/// `torch.optim.swa_utils.AveragedModel`. Its buffers are the model's latest.
///
/// ```
/// use tapegrad::{nn, optim, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = nn::Linear::new(4, 2, &rng);
/// let mut average = optim::WeightAverage::exponential(&model, 0.999);
/// // After each step:
/// average.update();
/// let smoothed = average.model().forward(&Tensor::randn([3, 4], &rng));
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub struct WeightAverage<M> {
    copy: M,
    values: Vec<Averaged>,
    /// `None` weighs all updates equally.
    decay: Option<f64>,
    updates: u64,
}

struct Averaged {
    name: String,
    source: Param,
    target: Param,
    is_trained: bool,
    /// In f32 for a half, which would round small changes away.
    mean: Tensor,
}

impl<M: Module + Clone> WeightAverage<M> {
    /// Each update after the first keeps `decay` of the average.
    #[track_caller]
    pub fn exponential(model: &M, decay: f64) -> Self {
        Self { decay: Some(fraction("decay", decay)), ..Self::equal(model) }
    }

    /// All updates count equally, as in stochastic weight averaging.
    #[track_caller]
    pub fn equal(model: &M) -> Self {
        let copy = model.deep_copy();
        let pairs = stored_values(model).into_iter().zip(stored_values(&copy));
        let values = Vec::from_iter(pairs.map(|(mut source, target)| Averaged {
            name: source.names.swap_remove(0),
            mean: kept_form(target.param.array()).into(),
            source: source.param,
            target: target.param,
            is_trained: source.is_trained,
        }));
        Self { copy, values, decay: None, updates: 0 }
    }
}

impl<M> WeightAverage<M> {
    /// Takes in the model's current values, and starts all pending work.
    ///
    /// On a fault it changes nothing, and the next read that depends on the average reports that.
    pub fn update(&mut self) {
        const OP: &str = "WeightAverage::update";
        let share = self.decay.map_or((self.updates as f64 + 1.0).recip(), |decay| 1.0 - decay);
        let (mut means, mut changes) = (Vec::new(), Vec::new());
        let sources = snapshot(self.values.iter().map(|own| &own.source));
        for (own, source) in self.values.iter().zip(sources) {
            let (dtype, current) = (source.dtype(), kept_form(source));
            let is_copied = self.updates == 0
                || !own.is_trained
                || own.mean.values(OP).shares_storage_with(&current);
            let mean = if is_copied {
                current
            } else {
                let current = Tensor::from(current);
                let mean = own.mean.to_dtype(current.dtype()).to_device(current.device());
                // An infinite value, such as a mask, would give ∞ − ∞.
                let new = current.eq(&mean).where_(&mean, &mean + (&current - &mean) * share);
                new.values(OP).clone()
            };
            changes.push((&own.target, mean.cast(dtype)));
            means.push(mean);
        }
        let old = &Vec::from_iter(self.values.iter().map(|own| own.mean.values(OP)));
        let others = Replacement { old, new: &Vec::from_iter(&means) };
        let targets = changes.iter().map(|&(target, _)| target);
        if Locks::of(targets).try_replace(OP, &changes, others).is_ok() {
            self.values.iter_mut().zip(means).for_each(|(own, mean)| own.mean = mean.into());
            self.updates = self.updates.saturating_add(1);
        }
    }

    /// The copy, to evaluate or to save.
    pub fn model(&self) -> &M {
        &self.copy
    }
}

fn kept_form(value: Array) -> Array {
    if value.dtype().is_half() { value.widened() } else { value }
}

impl<M> Stateful for WeightAverage<M> {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.field("updates", &mut self.updates);
        for own in &mut self.values {
            state.field(format_args!("mean.{}", own.name), &mut own.mean);
            if state.is_restoring() {
                own.target.replace(own.mean.values("a checkpoint").cast(own.source.dtype()));
            }
        }
    }
}

impl<M> fmt::Debug for WeightAverage<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeightAverage")
            .field("decay", &self.decay)
            .field("updates", &self.updates)
            .finish_non_exhaustive()
    }
}

//! Learning rates that change with the step.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use super::non_negative;
use crate::io::{StateVisitor, Stateful};
use crate::tensor::warn_ignored;

/// A learning rate for each step, and a count of the steps taken.
///
/// ```
/// use tapegrad::{nn, optim, prelude::*};
///
/// # let model = nn::LayerNorm::new(8, &Device::cpu());
/// # let mut optimizer = optim::AdamW::new(&model, 0.0);
/// let mut schedule = optim::Schedule::cosine(3e-4, 10_000).warm_up(100).min_lr(3e-5);
/// // Before each step:
/// optimizer.set_lr(schedule.next_lr());
/// assert_eq!(schedule.lr_at(100), 3e-4);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    peak: f64,
    floor: f64,
    warm_up: u64,
    decay: Decay,
    taken: u64,
}

#[derive(Clone, Debug)]
enum Decay {
    None,
    Cosine { end: u64 },
    Restarts { first_period: u64, growth: u64 },
    Polynomial { end: u64, power: f64 },
    Step { every: u64, gamma: f64 },
    MultiStep { milestones: Vec<u64>, gamma: f64 },
    Factor(Factor),
}

#[derive(Clone)]
struct Factor(Arc<dyn Fn(u64) -> f64 + Send + Sync>);

impl fmt::Debug for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

impl Schedule {
    /// Always `lr`.
    #[track_caller]
    pub fn constant(lr: f64) -> Self {
        Self::new(lr, Decay::None)
    }

    /// Falls from `lr` along half a cosine, and stays at the bottom after `steps`, any warm-up included.
    #[track_caller]
    pub fn cosine(lr: f64, steps: u64) -> Self {
        Self::new(lr, Decay::Cosine { end: steps })
    }

    /// Falls from `lr` along a line, and stays at the bottom after `steps`, any warm-up included.
    #[track_caller]
    pub fn linear(lr: f64, steps: u64) -> Self {
        Self::polynomial(lr, steps, 1.0)
    }

    /// Falls from `lr` as the share of `steps` that is left, to this `power`. Those include any warm-up.
    #[track_caller]
    pub fn polynomial(lr: f64, steps: u64, power: f64) -> Self {
        Self::new(lr, Decay::Polynomial { end: steps, power: non_negative("power", power) })
    }

    /// Falls from `lr` along half a cosine in `period` steps after any warm-up, and then starts again. Each period is
    /// `growth` times as long as the last.
    #[track_caller]
    pub fn cosine_with_restarts(lr: f64, period: u64, growth: u64) -> Self {
        check_value!(
            period > 0 && growth > 0,
            "period and growth must be at least 1, but are {period} and {growth}"
        );
        Self::new(lr, Decay::Restarts { first_period: period, growth })
    }

    /// Starts at `lr`, and multiplies it by `gamma` at each of the steps in `milestones`, which count any warm-up.
    #[track_caller]
    pub fn multi_step(lr: f64, milestones: impl AsRef<[u64]>, gamma: f64) -> Self {
        Self::new(
            lr,
            Decay::MultiStep {
                milestones: milestones.as_ref().into(),
                gamma: non_negative("gamma", gamma),
            },
        )
    }

    /// `lr` times any function of the steps taken after any warm-up, as with PyTorch's `LambdaLR`.
    #[track_caller]
    pub fn from_fn(lr: f64, factor: impl Fn(u64) -> f64 + Send + Sync + 'static) -> Self {
        Self::new(lr, Decay::Factor(Factor(Arc::new(factor))))
    }

    /// Starts at `lr`, and multiplies it by `gamma` each `step_size` steps after any warm-up.
    #[track_caller]
    pub fn step_decay(lr: f64, step_size: u64, gamma: f64) -> Self {
        check_value!(step_size > 0, "step_size must be at least 1");
        Self::new(lr, Decay::Step { every: step_size, gamma: non_negative("gamma", gamma) })
    }

    /// Starts with `steps` whose rates rise evenly towards the peak, from 1 / (`steps` + 1) of it.
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// Sets the bottom of the decay: 0 by default.
    #[track_caller]
    pub fn min_lr(self, lr: f64) -> Self {
        check_value!(lr <= self.peak, "min_lr is {lr}, which is over the peak of {}", self.peak);
        if matches!(self.decay, Decay::None) {
            warn_ignored("Schedule", "min_lr", "a constant rate does not decay");
        }
        Self { floor: non_negative("min_lr", lr), ..self }
    }

    /// The rate of a step. The first is step 0.
    pub fn lr_at(&self, step: u64) -> f64 {
        let Some(after) = step.checked_sub(self.warm_up) else {
            return self.peak * (step as f64 + 1.0) / (self.warm_up as f64 + 1.0);
        };
        let progress = |end: u64| match step < end {
            true => after as f64 / (end - self.warm_up) as f64,
            false => 1.0,
        };
        let times = |factor: f64| {
            let lr = self.peak * factor;
            // A function's NaN or negative rate goes on to `set_lr`, which refuses it.
            if lr >= 0.0 { lr.max(self.floor) } else { lr }
        };
        let left = match self.decay {
            Decay::None => 1.0,
            Decay::Cosine { end } => half_cosine(progress(end)),
            Decay::Restarts { first_period, growth } => {
                half_cosine(through_period(after, first_period, growth))
            }
            Decay::Polynomial { end, power } => (1.0 - progress(end)).powf(power),
            Decay::Step { every, gamma } => return times(gamma.powf((after / every) as f64)),
            Decay::MultiStep { ref milestones, gamma } => {
                return times(gamma.powf(
                    milestones.iter().filter(|&&milestone| milestone <= step).count() as f64,
                ));
            }
            Decay::Factor(ref factor) => return times(factor.0(after)),
        };
        self.peak * left + self.floor * (1.0 - left)
    }

    /// The rate of the next step, which it counts as taken.
    #[must_use = "pass it to the optimizer's `set_lr`"]
    pub fn next_lr(&mut self) -> f64 {
        let lr = self.lr_at(self.taken);
        self.taken = self.taken.saturating_add(1);
        lr
    }

    #[track_caller]
    fn new(lr: f64, decay: Decay) -> Self {
        Self { peak: non_negative("lr", lr), floor: 0.0, warm_up: 0, decay, taken: 0 }
    }
}

/// From 1 down to 0, as `progress` goes from 0 to 1.
pub(super) fn half_cosine(progress: f64) -> f64 {
    (1.0 + (PI * progress).cos()) / 2.0
}

/// How far `step` is through the period that it lies in.
fn through_period(mut step: u64, mut period: u64, growth: u64) -> f64 {
    while growth > 1 && step >= period {
        (step, period) = (step - period, period.saturating_mul(growth));
    }
    (step % period) as f64 / period as f64
}

/// The state is the count alone, so a resumed run may have a longer schedule.
impl Stateful for Schedule {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.field("step", &mut self.taken);
    }
}

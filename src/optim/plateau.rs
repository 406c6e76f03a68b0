//! A learning rate that falls when progress stops.

use super::non_negative;
use crate::io::{StateVisitor, Stateful};

/// PyTorch leaves a rate as it is rather than lower it by less.
const LEAST_CHANGE: f64 = 1e-8;

/// Lowers the rate when a metric has not improved for a while. It is PyTorch's `ReduceLROnPlateau`, with its defaults.
///
/// ```
/// use tapegrad::optim::ReduceLrOnPlateau;
///
/// let mut plateau = ReduceLrOnPlateau::new(0.1).patience(1).factor(0.5);
/// // After each epoch: optimizer.set_lr(plateau.next_lr(validation_loss))
/// assert_eq!([3.0, 2.0, 2.0, 2.0].map(|loss| plateau.next_lr(loss)), [0.1, 0.1, 0.1, 0.05]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ReduceLrOnPlateau {
    lr: f64,
    floor: f64,
    factor: f64,
    patience: u64,
    cooldown: u64,
    threshold: Threshold,
    maximizes: bool,
    /// NaN before the first metric.
    best: f64,
    bad_epochs: u64,
    cooldown_left: u64,
}

#[derive(Clone, Copy, Debug)]
enum Threshold {
    Relative(f64),
    Absolute(f64),
}

impl ReduceLrOnPlateau {
    /// Starts at `lr`.
    #[track_caller]
    pub fn new(lr: f64) -> Self {
        Self {
            lr: non_negative("lr", lr),
            floor: 0.0,
            factor: 0.1,
            patience: 10,
            cooldown: 0,
            threshold: Threshold::Relative(1e-4),
            maximizes: false,
            best: f64::NAN,
            bad_epochs: 0,
            cooldown_left: 0,
        }
    }

    /// Sets whether a greater metric is better, as an accuracy is.
    pub fn maximize(self, maximizes: bool) -> Self {
        Self { maximizes, ..self }
    }

    /// Sets what the rate is multiplied by: 0.1 by default.
    #[track_caller]
    pub fn factor(self, factor: f64) -> Self {
        check_value!((0.0..1.0).contains(&factor), "factor must be in [0, 1), but is {factor}");
        Self { factor, ..self }
    }

    /// Sets how many metrics in a row may fail to improve with no change: 10 by default.
    pub fn patience(self, patience: u64) -> Self {
        Self { patience, ..self }
    }

    /// Sets how many metrics after a change do not count against it: 0 by default.
    pub fn cooldown(self, cooldown: u64) -> Self {
        Self { cooldown, ..self }
    }

    /// Sets the share of the best metric's size by which it must be beaten: 1e-4 by default.
    #[track_caller]
    pub fn threshold(self, share: f64) -> Self {
        Self { threshold: Threshold::Relative(non_negative("threshold", share)), ..self }
    }

    /// Sets an amount by which the best metric must be beaten, in place of a share.
    #[track_caller]
    pub fn absolute_threshold(self, amount: f64) -> Self {
        Self { threshold: Threshold::Absolute(non_negative("threshold", amount)), ..self }
    }

    /// Sets the least rate: 0 by default.
    #[track_caller]
    pub fn min_lr(self, lr: f64) -> Self {
        Self { floor: non_negative("min_lr", lr), ..self }
    }

    /// The rate as it stands.
    pub fn lr(&self) -> f64 {
        self.lr
    }

    /// Takes the latest `metric`, and returns the rate from here on. One that is not finite is no improvement.
    #[must_use = "pass it to the optimizer's `set_lr`"]
    pub fn next_lr(&mut self, metric: f64) -> f64 {
        let gain = if self.maximizes { metric - self.best } else { self.best - metric };
        let needed = match self.threshold {
            Threshold::Relative(share) => share * self.best.abs(),
            Threshold::Absolute(amount) => amount,
        };
        if metric.is_finite() && (self.best.is_nan() || gain > needed) {
            (self.best, self.bad_epochs) = (metric, 0);
        } else {
            self.bad_epochs = self.bad_epochs.saturating_add(1);
        }
        if self.cooldown_left > 0 {
            (self.cooldown_left, self.bad_epochs) = (self.cooldown_left - 1, 0);
        }
        if self.bad_epochs > self.patience {
            let lowered = (self.lr * self.factor).max(self.floor);
            if self.lr - lowered > LEAST_CHANGE {
                self.lr = lowered;
            }
            (self.cooldown_left, self.bad_epochs) = (self.cooldown, 0);
        }
        self.lr
    }
}

impl Stateful for ReduceLrOnPlateau {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.setting("maximize", self.maximizes);
        state.field("lr", &mut self.lr);
        state.field("best", &mut self.best);
        state.field("num_bad_epochs", &mut self.bad_epochs);
        state.field("cooldown_counter", &mut self.cooldown_left);
    }
}

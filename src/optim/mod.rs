//! Optimizers. A first-order one updates a parameter and its state in place, in one kernel.

mod adamw;
mod lbfgs;
mod line_search;
mod sgd;
mod step;

pub use adamw::AdamW;
pub use lbfgs::{Lbfgs, LbfgsProgress};
pub use sgd::Sgd;

use crate::Gradients;

/// Updates the parameters of the module that it was made for.
pub trait Optimizer {
    /// Updates each parameter that has a gradient, and starts all pending work without waiting.
    ///
    /// If a gradient depends on a fault, such as a label out of range, the step changes nothing.
    /// The next read that depends on the parameters reports that, once.
    fn step(&mut self, gradients: &Gradients);

    /// The learning rate.
    fn lr(&self) -> f64;

    /// Sets the learning rate of the steps to come.
    fn set_lr(&mut self, lr: f64);
}

#[track_caller]
fn non_negative(setting: &str, value: f64) -> f64 {
    assert!(
        value >= 0.0 && value.is_finite(),
        "{setting} must be finite and not negative, but is {value}"
    );
    value
}

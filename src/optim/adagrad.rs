//! Adagrad.

use smallvec::smallvec;

use super::shared_numbers::SharedNumbers;
use super::step::{COUNT, Slots, State, Update};
use super::{Rule, decayed, first_order, non_negative};
use crate::Module;
use crate::ir::Func;
use crate::tensor::Array;

const SUM: &str = "sum";

/// Divides each gradient by the root of the sum of all its squares so far, as `torch.optim.Adagrad` does it, and with its
/// defaults.
#[derive(Debug)]
pub struct Adagrad {
    slots: Slots,
    rule: Accumulation,
}

#[derive(Debug)]
struct Accumulation {
    lr_decay: f64,
    first_sum: f64,
    eps: f64,
}

impl Adagrad {
    /// An optimizer for the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        Self {
            slots: Slots::new("Adagrad", module, lr, 0.0),
            rule: Accumulation { lr_decay: 0.0, first_sum: 0.0, eps: 1e-10 },
        }
    }

    /// Divides the rate by `1 + lr_decay · steps taken`.
    #[must_use]
    #[track_caller]
    pub fn lr_decay(mut self, lr_decay: f64) -> Self {
        self.rule.lr_decay = non_negative("lr_decay", lr_decay);
        self
    }

    /// Sets what the sums start at: 0 by default.
    #[must_use]
    #[track_caller]
    pub fn initial_accumulator_value(mut self, value: f64) -> Self {
        self.rule.first_sum = non_negative("initial_accumulator_value", value);
        self
    }

    /// Sets what is added to the root: 1e-10 by default.
    #[must_use]
    #[track_caller]
    pub fn eps(mut self, eps: f64) -> Self {
        self.rule.eps = non_negative("eps", eps);
        self
    }
}

first_order!(Adagrad, "Adds `weight_decay · value` to each gradient.");

impl Rule for Accumulation {
    fn state_names(&self) -> Vec<&'static str> {
        vec![SUM, COUNT]
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        let mut numbers = SharedNumbers::new();
        move |update @ Update { value, gradient, proceed, .. }| {
            let [count, divisor] = numbers.of(&update, [(COUNT, 0.0)], |[taken]| {
                [
                    update.unless_skipped(&(&taken + 1), &taken),
                    (taken * self.lr_decay + 1).values("step").clone(),
                ]
            });
            let [lr, decay, eps] =
                [update.lr, update.weight_decay, self.eps].map(|x| value.scalar_like(x));
            let sum = update.known(SUM).unwrap_or_else(|| value.scalar_like(self.first_sum));
            let inputs = [value, gradient, &sum, proceed, divisor, &lr, &decay, &eps];
            let [value, sum] =
                Array::map(inputs, |[value, gradient, old, proceed, divisor, lr, decay, eps]| {
                    let gradient = decayed(gradient, decay, value);
                    let sum = old + gradient * gradient;
                    let change = lr / divisor * gradient / (sum.apply(Func::Sqrt) + eps);
                    [proceed.select(value - change, value), proceed.select(sum, old)]
                });
            (value, smallvec![(SUM, sum), (COUNT, count.clone())])
        }
    }
}

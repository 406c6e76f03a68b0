//! Stochastic gradient descent.

use smallvec::smallvec;

use super::step::{Slots, State, Update};
use super::{Rule, decayed, first_order, non_negative};
use crate::Module;
use crate::tensor::Array;
use crate::warning::warn;

const VELOCITY: &str = "momentum_buffer";

/// Gradient descent, with optional momentum and weight decay, as `torch.optim.SGD` does it.
#[derive(Debug)]
pub struct Sgd {
    slots: Slots,
    rule: Descent,
}

#[derive(Clone, Copy, Debug, Default)]
struct Descent {
    momentum: f64,
    nesterov: bool,
}

impl Sgd {
    /// Plain descent on the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        Self { slots: Slots::new("Sgd", module, lr, 0.0), rule: Descent::default() }
    }

    /// Steps along `velocity = momentum · velocity + gradient`.
    #[must_use]
    #[track_caller]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = non_negative("momentum", momentum);
        self
    }

    /// Sets whether it steps along `gradient + momentum · velocity` instead.
    #[must_use]
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}

first_order!(Sgd, "Adds `weight_decay · value` to each gradient.");

impl Rule for Descent {
    fn state_names(&self) -> Vec<&'static str> {
        Vec::from_iter((self.momentum > 0.0).then_some(VELOCITY))
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        if self.nesterov && self.momentum == 0.0 {
            warn("Sgd: nesterov has no effect, since the momentum is 0");
        }
        |update @ Update { value, gradient, proceed, .. }| {
            let [lr, decay, momentum] =
                [update.lr, update.weight_decay, self.momentum].map(|x| value.scalar_like(x));
            if self.momentum == 0.0 {
                let inputs = [value, gradient, proceed, &lr, &decay];
                let [value] = Array::map(inputs, |[value, gradient, proceed, lr, decay]| {
                    [proceed.select(value - lr * decayed(gradient, decay, value), value)]
                });
                return (value, State::new());
            }
            let inputs =
                [value, gradient, &update.state(VELOCITY), proceed, &lr, &momentum, &decay];
            let [value, velocity] =
                Array::map(inputs, |[value, gradient, old, proceed, lr, momentum, decay]| {
                    let gradient = decayed(gradient, decay, value);
                    let velocity = momentum * old + gradient;
                    let along =
                        if self.nesterov { gradient + momentum * velocity } else { velocity };
                    [proceed.select(value - lr * along, value), proceed.select(velocity, old)]
                });
            (value, smallvec![(VELOCITY, velocity)])
        }
    }
}

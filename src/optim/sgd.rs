//! Stochastic gradient descent.

use super::step::{Slots, Update};
use super::{Optimizer, non_negative};
use crate::ir::{Expr, Func};
use crate::tensor::Array;
use crate::{Gradients, Module};

/// Gradient descent, with optional momentum and weight decay, as `torch.optim.SGD` does it.
#[derive(Debug)]
pub struct Sgd {
    /// The state is the velocity.
    slots: Slots<1>,
    lr: f64,
    momentum: f64,
    weight_decay: f64,
}

impl Sgd {
    /// Plain descent on the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        Self {
            slots: Slots::new("Sgd", module),
            lr: non_negative("lr", lr),
            momentum: 0.0,
            weight_decay: 0.0,
        }
    }

    /// Steps along `velocity = momentum · velocity + gradient`.
    #[must_use]
    #[track_caller]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum: non_negative("momentum", momentum), ..self }
    }

    /// Adds `weight_decay · value` to each gradient.
    #[must_use]
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: non_negative("weight_decay", weight_decay), ..self }
    }
}

impl Optimizer for Sgd {
    #[track_caller]
    fn step(&mut self, gradients: &Gradients) {
        self.slots.step(gradients, |Update { value, gradient, state, proceed }| {
            let [lr, momentum, decay, rest] =
                [self.lr, self.momentum, self.weight_decay, 0.0].map(|x| value.scalar_like(x));
            if self.momentum == 0.0 {
                let [value] = Array::map(
                    [value, gradient, proceed, &lr, &decay],
                    |[value, gradient, proceed, lr, decay]| {
                        [proceed.select(value - lr * decayed(gradient, decay, value), value)]
                    },
                );
                return (value, [rest]);
            }
            let velocity = state.map_or(&rest, |[velocity]| velocity);
            let inputs = [value, gradient, velocity, proceed, &lr, &momentum, &decay];
            let [value, velocity] =
                Array::map(inputs, |[value, gradient, old, proceed, lr, momentum, decay]| {
                    let velocity = momentum * old + decayed(gradient, decay, value);
                    [proceed.select(value - lr * velocity, value), proceed.select(velocity, old)]
                });
            (value, [velocity])
        });
    }

    fn lr(&self) -> f64 {
        self.lr
    }

    #[track_caller]
    fn set_lr(&mut self, lr: f64) {
        self.lr = non_negative("lr", lr);
    }
}

/// Without decay the term is left out, since 0 · ∞ would turn a masked value into NaN.
fn decayed<'a>(gradient: Expr<'a>, decay: Expr<'a>, value: Expr<'a>) -> Expr<'a> {
    decay.with(Func::Eq, decay.literal(0)).select(gradient, gradient + decay * value)
}

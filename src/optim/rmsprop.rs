//! RMSprop.

use smallvec::smallvec;

use super::step::{Slots, State, Update};
use super::{Rule, decayed, first_order, fraction, non_negative};
use crate::Module;
use crate::ir::Func;
use crate::tensor::Array;

const SQUARE: &str = "square_avg";
const MEAN: &str = "grad_avg";
const VELOCITY: &str = "momentum_buffer";

/// Divides each gradient by its recent root mean square, as `torch.optim.RMSprop` does it, and with
/// its defaults.
#[derive(Debug)]
pub struct RmsProp {
    slots: Slots,
    rule: Scaling,
}

#[derive(Debug)]
struct Scaling {
    alpha: f64,
    eps: f64,
    momentum: f64,
    is_centered: bool,
}

impl RmsProp {
    /// An optimizer for the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        let rule = Scaling { alpha: 0.99, eps: 1e-8, momentum: 0.0, is_centered: false };
        Self { slots: Slots::new("RmsProp", module, lr, 0.0), rule }
    }

    /// Sets how slowly the mean square forgets: 0.99 by default.
    #[must_use]
    #[track_caller]
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.rule.alpha = fraction("alpha", alpha);
        self
    }

    /// Sets what is added to the root: 1e-8 by default.
    #[must_use]
    #[track_caller]
    pub fn eps(mut self, eps: f64) -> Self {
        self.rule.eps = non_negative("eps", eps);
        self
    }

    /// Steps along `velocity = momentum · velocity + scaled gradient`.
    #[must_use]
    #[track_caller]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = non_negative("momentum", momentum);
        self
    }

    /// Sets whether it divides by the standard deviation instead.
    #[must_use]
    pub fn centered(mut self, is_centered: bool) -> Self {
        self.rule.is_centered = is_centered;
        self
    }
}

first_order!(RmsProp, "Adds `weight_decay · value` to each gradient.");

impl Rule for Scaling {
    fn state_names(&self) -> Vec<&'static str> {
        let names = [(SQUARE, true), (MEAN, self.is_centered), (VELOCITY, self.momentum > 0.0)];
        names.into_iter().filter_map(|(name, is_kept)| is_kept.then_some(name)).collect()
    }

    /// Written as small maps, which the planner fuses up to the device's limit on bindings.
    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        |update @ Update { value, gradient, proceed, .. }| {
            let number = |x: f64| value.scalar_like(x);
            let inputs = [gradient, &number(update.weight_decay), value];
            let [gradient] = Array::map(inputs, |[g, decay, value]| [decayed(g, decay, value)]);
            let blended = |name, kept: f64, new: &Array, added: f64| {
                let inputs = [&update.state(name), &number(kept), new, &number(added), proceed];
                let [blend] = Array::map(inputs, |[old, kept, new, added, proceed]| {
                    [proceed.select(kept * old + added * new, old)]
                });
                blend
            };
            let [square] = Array::map([&gradient], |[gradient]| [gradient * gradient]);
            let mut spread = blended(SQUARE, self.alpha, &square, 1.0 - self.alpha);
            let mut state: State = smallvec![(SQUARE, spread.clone())];
            if self.is_centered {
                let mean = blended(MEAN, self.alpha, &gradient, 1.0 - self.alpha);
                // Rounding can take a variance below zero.
                [spread] = Array::map([&spread, &mean], |[square, mean]| {
                    [(square - mean * mean).with(Func::Maximum, mean.literal(0))]
                });
                state.push((MEAN, mean));
            }
            let [mut along] =
                Array::map([&gradient, &spread, &number(self.eps)], |[g, spread, eps]| {
                    [g / (spread.apply(Func::Sqrt) + eps)]
                });
            if self.momentum > 0.0 {
                along = blended(VELOCITY, self.momentum, &along, 1.0);
                state.push((VELOCITY, along.clone()));
            }
            let [value] = Array::map(
                [value, &number(update.lr), &along, proceed],
                |[value, lr, along, proceed]| [proceed.select(value - lr * along, value)],
            );
            (value, state)
        }
    }
}

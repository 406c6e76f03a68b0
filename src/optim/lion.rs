//! Lion (Chen and others, 2023).

use smallvec::smallvec;

use super::adam::MEAN;
use super::step::{Slots, State, Update};
use super::{Rule, checked_betas, first_order};
use crate::Module;
use crate::ir::Func;
use crate::tensor::Array;

/// Moves every value by the whole learning rate, along the sign of a blend of its gradient and its momentum. It keeps half
/// the state of Adam, and wants a rate 3 to 10 times smaller.
#[derive(Debug)]
pub struct Lion {
    slots: Slots,
    rule: Signs,
}

#[derive(Debug)]
struct Signs {
    betas: [f64; 2],
}

impl Lion {
    /// An optimizer for the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        Self { slots: Slots::new("Lion", module, lr, 0.0), rule: Signs { betas: [0.9, 0.99] } }
    }

    /// Sets the momentum's share in the blend, and how slowly it forgets: 0.9 and 0.99 by default.
    #[must_use]
    #[track_caller]
    pub fn betas(mut self, first: f64, second: f64) -> Self {
        self.rule.betas = checked_betas(first, second);
        self
    }
}

first_order!(Lion, "Shrinks each value by `lr · weight_decay` of itself a step.");

impl Rule for Signs {
    fn state_names(&self) -> Vec<&'static str> {
        vec![MEAN]
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        |update @ Update { value, gradient, proceed, lr, weight_decay, .. }| {
            let settings = [lr, 1.0 - lr * weight_decay, 1.0 - self.betas[0], 1.0 - self.betas[1]];
            let [lr, kept, rate1, rate2] = &settings.map(|x| value.scalar_like(x));
            let inputs = [value, gradient, &update.state(MEAN), proceed, lr, kept, rate1, rate2];
            let [value, mean] =
                Array::map(inputs, |[value, gradient, old, proceed, lr, kept, rate1, rate2]| {
                    let blend = old + rate1 * (gradient - old);
                    // The sign of NaN is 0, which would stop the value unnoticed.
                    let direction =
                        blend.with(Func::Eq, blend).select(blend.apply(Func::Sign), blend);
                    [
                        proceed.select(value * kept - lr * direction, value),
                        proceed.select(old + rate2 * (gradient - old), old),
                    ]
                });
            (value, smallvec![(MEAN, mean)])
        }
    }
}

//! Optimizers, and what goes with them: groups, clipping, loss scaling, schedules and weight averaging.
//!
//! ```
//! use tapegrad::{nn, optim, prelude::*};
//!
//! let rng = Generator::new(0, &Device::auto()?);
//! let (model, x) = (nn::Linear::new(4, 4, &rng), Tensor::randn([32, 4], &rng));
//! let mut optimizer = optim::AdamW::new(&model, 1e-2).weight_decay(0.1);
//! let mut schedule = optim::Schedule::cosine(1e-2, 100).warm_up(10);
//! for _ in 0..100 {
//!     let mut gradients = nn::mse_loss(&model.forward(&x), &x).backward();
//!     let _norm = optim::clip_grad_norm(&model, &mut gradients, 1.0);
//!     optimizer.set_lr(schedule.next_lr());
//!     optimizer.step(&gradients);
//! }
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod adafactor;
mod adagrad;
mod adam;
mod adam_variants;
mod average;
mod clip;
mod group;
mod lbfgs;
mod line_search;
mod lion;
mod loss_scaler;
mod muon;
mod one_cycle;
mod param_guard;
mod plateau;
mod rmsprop;
mod scale_rule;
mod schedule;
mod sgd;
mod shared_numbers;
mod step;

pub use adafactor::Adafactor;
pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use adam_variants::{NAdam, RAdam};
pub use average::WeightAverage;
pub use clip::clip_grad_norm;
pub use group::Group;
pub use lbfgs::{Lbfgs, LbfgsProgress};
pub use lion::Lion;
pub use loss_scaler::LossScaler;
pub use muon::Muon;
pub use one_cycle::OneCycle;
pub use plateau::ReduceLrOnPlateau;
pub use rmsprop::RmsProp;
pub use schedule::Schedule;
pub use sgd::Sgd;

use crate::Gradients;
use crate::io::Stateful;
use crate::ir::{Dims, Expr, Func};

/// Updates the parameters of the module that it was made for.
///
/// To write your own, [`set`](crate::Param::set) each parameter from its gradient, and end the step with
/// [`Device::flush`](crate::Device::flush).
pub trait Optimizer: Stateful {
    /// Updates each parameter that has a gradient and is not frozen, and starts all pending work without
    /// waiting.
    ///
    /// If a gradient depends on a fault, such as a label out of range, the optimizers of this crate
    /// change nothing. The next read that depends on the parameters reports that, once. They also
    /// change nothing, and report nothing, if the gradients [`overflowed`](Gradients::overflowed).
    fn step(&mut self, gradients: &Gradients);

    /// The learning rate.
    fn lr(&self) -> f64;

    /// Sets the learning rate of the steps to come.
    fn set_lr(&mut self, lr: f64);
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<O: Optimizer + ?Sized> Optimizer for $pointer {
            #[track_caller]
            fn step(&mut self, gradients: &Gradients) {
                O::step(self, gradients);
            }

            fn lr(&self) -> f64 {
                O::lr(self)
            }

            #[track_caller]
            fn set_lr(&mut self, lr: f64) {
                O::set_lr(self, lr);
            }
        }
    )*};
}

pointers!(&mut O, Box<O>);

/// What the optimizers that consist of `slots` and a `rule` have in common.
macro_rules! first_order {
    ($optimizer:ident, $decay:literal) => {
        impl $optimizer {
            #[doc = $decay]
            #[must_use]
            #[track_caller]
            pub fn weight_decay(mut self, weight_decay: f64) -> Self {
                self.slots.weight_decay = $crate::optim::non_negative("weight_decay", weight_decay);
                self
            }

            /// Sets whether each parameter in f16 or bf16 has a copy in f32, which takes the updates: true by default.
            /// Without one, an update under half the gap between its values is lost.
            #[must_use]
            pub fn master_weights(mut self, has_master_weights: bool) -> Self {
                self.slots.has_master_weights = has_master_weights;
                self
            }

            /// Gives some parameters settings of their own. None may be in two groups.
            #[must_use]
            #[track_caller]
            pub fn group(mut self, group: $crate::optim::Group) -> Self {
                self.slots.add_group(&group);
                self
            }
        }

        impl $crate::optim::Optimizer for $optimizer {
            #[track_caller]
            fn step(&mut self, gradients: &$crate::Gradients) {
                self.slots.step(gradients, self.rule.updater());
            }

            fn lr(&self) -> f64 {
                self.slots.lr
            }

            #[track_caller]
            fn set_lr(&mut self, lr: f64) {
                self.slots.lr = $crate::optim::non_negative("lr", lr);
            }
        }

        impl $crate::io::Stateful for $optimizer {
            fn visit_state(&mut self, state: &mut $crate::io::StateVisitor) {
                self.slots.visit_state(state, &self.rule);
            }
        }
    };
}
use first_order;

/// How an optimizer updates one parameter.
trait Rule {
    /// The state that it keeps for each.
    fn state_names(&self) -> Vec<&'static str>;

    /// The shape of one piece of it for a parameter of `shape`, or `None` if that has no such piece.
    fn state_shape(&self, name: &str, shape: &[usize]) -> Option<Dims> {
        Some(if step::NUMBERS.contains(&name) { Dims::new() } else { shape.into() })
    }

    /// From a parameter's value, gradient and state to the new value and state, for one step.
    fn updater(&mut self) -> impl FnMut(step::Update) -> (crate::tensor::Array, step::State);
}

#[track_caller]
fn non_negative(setting: &str, value: f64) -> f64 {
    let is_valid = value >= 0.0 && value.is_finite();
    check_value!(is_valid, "{setting} must be finite and not negative, but is {value}");
    value
}

#[track_caller]
fn fraction(setting: &str, value: f64) -> f64 {
    check_value!((0.0..=1.0).contains(&value), "{setting} must be from 0 to 1, but is {value}");
    value
}

#[track_caller]
fn checked_betas(first: f64, second: f64) -> [f64; 2] {
    let betas = [first, second];
    let are_valid = betas.iter().all(|beta| (0.0..1.0).contains(beta));
    check_value!(are_valid, "betas must be in [0, 1), but are {betas:?}");
    betas
}

/// `gradient + decay · value`. Without decay the term is left out, since 0 · ∞ would turn a masked
/// value into NaN.
fn decayed<'a>(gradient: Expr<'a>, decay: Expr<'a>, value: Expr<'a>) -> Expr<'a> {
    decay.is(Func::Eq, 0).select(gradient, gradient + decay * value)
}

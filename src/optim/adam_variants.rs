//! RAdam and NAdam. They keep Adam's moments, and differ from it in a few numbers that depend on the count.

use smallvec::smallvec;

use super::adam::{MEAN, SQUARE};
use super::shared_numbers::{SharedNumbers, bias_correction};
use super::step::{COUNT, MOMENTUM_PRODUCT, Slots, State, Update};
use super::{Rule, checked_betas, decayed, first_order, non_negative};
use crate::ir::Func;
use crate::tensor::Array;
use crate::{Module, Tensor};

/// Adam that needs no warm-up, as `torch.optim.RAdam` does it, and with its defaults. Its first few steps follow the
/// momentum alone.
#[derive(Debug)]
pub struct RAdam {
    slots: Slots,
    rule: Variant,
}

/// Adam with Nesterov's momentum, as `torch.optim.NAdam` does it, and with its defaults.
#[derive(Debug)]
pub struct NAdam {
    slots: Slots,
    rule: Variant,
}

macro_rules! variant {
    ($optimizer:ident, momentum_decay: $momentum_decay:expr) => {
        impl $optimizer {
            /// An optimizer for the parameters of `module`.
            #[track_caller]
            pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
                let rule = Variant {
                    betas: [0.9, 0.999],
                    eps: 1e-8,
                    is_decoupled: false,
                    momentum_decay: $momentum_decay,
                };
                Self { slots: Slots::new(stringify!($optimizer), module, lr, 0.0), rule }
            }

            /// Sets how slowly the means of the gradient and of its square forget: 0.9 and 0.999 by default.
            #[must_use]
            #[track_caller]
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                self.rule.betas = checked_betas(first, second);
                self
            }

            /// Sets what is added to the root of the second moment: 1e-8 by default.
            #[must_use]
            #[track_caller]
            pub fn eps(mut self, eps: f64) -> Self {
                self.rule.eps = non_negative("eps", eps);
                self
            }

            /// Sets whether weight decay shrinks the values directly, as in [`AdamW`](super::AdamW).
            #[must_use]
            pub fn decoupled_weight_decay(mut self, is_decoupled: bool) -> Self {
                self.rule.is_decoupled = is_decoupled;
                self
            }
        }

        first_order!(
            $optimizer,
            "Adds `weight_decay · value` to each gradient, unless the decay is decoupled."
        );
    };
}

variant!(RAdam, momentum_decay: None);
variant!(NAdam, momentum_decay: Some(4e-3));

impl NAdam {
    /// Sets how quickly the momentum rises from half of the first beta to all of it: 4e-3 by default.
    #[must_use]
    #[track_caller]
    pub fn momentum_decay(mut self, decay: f64) -> Self {
        self.rule.momentum_decay = Some(non_negative("momentum_decay", decay));
        self
    }
}

#[derive(Debug)]
struct Variant {
    betas: [f64; 2],
    eps: f64,
    is_decoupled: bool,
    /// `None` for RAdam.
    momentum_decay: Option<f64>,
}

/// A step is `lr · (of_gradient · gradient + of_mean · mean) / (of_root · √square + floor)`.
struct Coefficients {
    of_gradient: Tensor,
    of_mean: Tensor,
    of_root: Tensor,
    floor: Tensor,
}

impl Variant {
    fn rectified(&self, count: &Tensor) -> Coefficients {
        let ([beta1, beta2], limit) = (self.betas, 2.0 / (1.0 - self.betas[1]) - 1.0);
        // The length of the moving average is limit − 2 · count / expm1(z). At first those two are far larger than it.
        let rate = -beta2.max(f64::MIN_POSITIVE).ln();
        let z = count * rate;
        let even =
            [1.0 / 47_900_160.0, -1.0 / 1_209_600.0, 1.0 / 30_240.0, -1.0 / 720.0, 1.0 / 12.0];
        let series = even
            .into_iter()
            .fold(z.zeros_like(), |sum, coefficient| (sum + coefficient) * z.square());
        let early = count - series * (2.0 / rate) + (limit - 2.0 / rate);
        let length = z.lt(0.5).where_(early, limit - 2 * count / z.expm1());
        let variance_ratio =
            (&length - 4) * (&length - 2) / &length * (limit / ((limit - 4.0) * (limit - 2.0)));
        let (is_adaptive, rectifier) =
            (length.gt(5), (variance_ratio * bias_correction(beta2, count)).sqrt());
        Coefficients {
            of_gradient: count.zeros_like(),
            of_mean: is_adaptive.where_(rectifier, 1) / bias_correction(beta1, count),
            of_root: is_adaptive.to_dtype(count.dtype()),
            floor: is_adaptive.where_(count.full_like(self.eps), 1),
        }
    }

    /// Also returns the product of the momenta so far.
    fn nesterov(&self, decay: f64, count: &Tensor, product: &Tensor) -> (Coefficients, Tensor) {
        let momentum =
            |count: &Tensor| (1 - 0.5 * (count * (decay * 0.96f64.ln())).exp()) * self.betas[0];
        let (now, next) = (momentum(count), momentum(&(count + 1)));
        let product = product * &now;
        let coefficients = Coefficients {
            of_gradient: (1 - now) / (1 - &product),
            of_mean: &next / (1 - &product * &next),
            of_root: bias_correction(self.betas[1], count).rsqrt(),
            floor: count.full_like(self.eps),
        };
        (coefficients, product)
    }
}

impl Rule for Variant {
    fn state_names(&self) -> Vec<&'static str> {
        [MEAN, SQUARE, COUNT]
            .into_iter()
            .chain(self.momentum_decay.map(|_| MOMENTUM_PRODUCT))
            .collect()
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        let mut numbers = SharedNumbers::new();
        move |update @ Update { value, gradient, lr, weight_decay, .. }| {
            let (counters, table) =
                numbers.of(&update, [(COUNT, 0.0), (MOMENTUM_PRODUCT, 1.0)], |[taken, before]| {
                    let count = &taken + 1;
                    let mut counters: State =
                        smallvec![(COUNT, update.unless_skipped(&count, &taken))];
                    let Coefficients { of_gradient, of_mean, of_root, floor } = match self
                        .momentum_decay
                    {
                        None => self.rectified(&count),
                        Some(decay) => {
                            let (coefficients, product) = self.nesterov(decay, &count, &before);
                            counters
                                .push((MOMENTUM_PRODUCT, update.unless_skipped(&product, &before)));
                            coefficients
                        }
                    };
                    // In one buffer, which keeps the update within WebGPU's limit of eight.
                    let table = Tensor::stack(
                        &[update.proceed.clone().into(), of_gradient, of_mean, of_root, floor],
                        0,
                    );
                    (
                        counters,
                        [0, 1, 2, 3, 4].map(|place| table.select(0, place).values("step").clone()),
                    )
                });
            let [kept, decay] = if self.is_decoupled {
                [1.0 - lr * weight_decay, 0.0]
            } else {
                [1.0, weight_decay]
            };
            let settings =
                [lr, kept, decay, 1.0 - self.betas[0], self.betas[1], 1.0 - self.betas[1]];
            let [lr, kept, decay, rate1, beta2, rate2] = &settings.map(|x| value.scalar_like(x));
            let ([proceed, of_gradient, of_mean, of_root, floor], mean, square) =
                (table, &update.state(MEAN), &update.state(SQUARE));
            let inputs = [
                value,
                gradient,
                mean,
                square,
                proceed,
                of_gradient,
                of_mean,
                of_root,
                floor,
                lr,
                kept,
                decay,
                rate1,
                beta2,
                rate2,
            ];
            let [value, mean, square] = Array::map(inputs, |inputs| {
                let [
                    value,
                    gradient,
                    old_mean,
                    old_square,
                    proceed,
                    of_gradient,
                    of_mean,
                    of_root,
                    floor,
                    settings @ ..,
                ] = inputs;
                let [lr, kept, decay, rate1, beta2, rate2] = settings;
                let gradient = decayed(gradient, decay, value);
                let mean = old_mean + rate1 * (gradient - old_mean);
                let square = beta2 * old_square + rate2 * gradient * gradient;
                let change = lr * (of_gradient * gradient + of_mean * mean)
                    / (of_root * square.apply(Func::Sqrt) + floor);
                [(value * kept - change, value), (mean, old_mean), (square, old_square)]
                    .map(|(new, old)| proceed.is(Func::Ne, 0).select(new, old))
            });
            (
                value,
                [(MEAN, mean), (SQUARE, square)]
                    .into_iter()
                    .chain(counters.iter().cloned())
                    .collect(),
            )
        }
    }
}

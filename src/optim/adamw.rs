//! Adam with decoupled weight decay.

use std::sync::Arc;

use super::step::{Slots, Update, find_or_add};
use super::{Optimizer, non_negative};
use crate::ir::{Expr, Func, Program};
use crate::tensor::Array;
use crate::{DType, Device, Gradients, Module};

/// Adam with decoupled weight decay, as `torch.optim.AdamW` does it, and with its defaults.
#[derive(Debug)]
pub struct AdamW {
    /// The state is the two moments and the number of steps. That count is on the device, because
    /// the device decides whether a step is skipped.
    slots: Slots<3>,
    lr: f64,
    betas: [f64; 2],
    /// The betas' logarithms, uploaded once for each device and dtype.
    log_betas: Vec<Array>,
    eps: f64,
    weight_decay: f64,
}

impl AdamW {
    /// An optimizer for the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        let slots = Slots::new("AdamW", module);
        Self {
            slots,
            lr: non_negative("lr", lr),
            betas: [0.9, 0.999],
            log_betas: Vec::new(),
            eps: 1e-8,
            weight_decay: 0.01,
        }
    }

    /// Sets how slowly the means of the gradient and of its square forget: 0.9 and 0.999 by default.
    #[must_use]
    #[track_caller]
    pub fn betas(self, first: f64, second: f64) -> Self {
        let betas = [first, second];
        assert!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            "betas must be in [0, 1), but are {betas:?}"
        );
        Self { betas, log_betas: Vec::new(), ..self }
    }

    /// Sets what is added to the root of the second moment: 1e-8 by default.
    #[must_use]
    #[track_caller]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: non_negative("eps", eps), ..self }
    }

    /// Shrinks each value by `lr · weight_decay` of itself a step: 0.01 by default.
    #[must_use]
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay: non_negative("weight_decay", weight_decay), ..self }
    }
}

impl Optimizer for AdamW {
    #[track_caller]
    fn step(&mut self, gradients: &Gradients) {
        let (shrink, [beta1, beta2]) = (1.0 - self.lr * self.weight_decay, self.betas);
        let settings = [self.lr, shrink, 1.0 - beta1, beta2, 1.0 - beta2, self.eps];
        let (mut rules, mut ticks) = (Vec::<Rule>::new(), Vec::<Tick>::new());
        self.log_betas.retain(|uploaded| uploaded.known_fault().is_ok());
        self.slots.step(gradients, |Update { value, gradient, state, proceed }| {
            let count = state.map(|[_, _, count]| count);
            let log_betas = find_or_add(
                &mut self.log_betas,
                |known| can_mix(known, value),
                || upload_logarithms(self.betas, value),
            );
            let rule = find_or_add(
                &mut rules,
                |rule| can_mix(&rule.zero, value),
                || Rule::new(settings, value),
            );
            let tick = find_or_add(
                &mut ticks,
                |tick| tick.serves(count, value),
                || Tick::new(count, log_betas, proceed),
            );
            let Tick { after, corrections: [fix1, fix2], .. } = tick;
            let Rule { program, zero, settings: [lr, shrink, rate1, beta2, rate2, eps] } = rule;
            let (mean, square) = state.map_or((zero, zero), |[mean, square, _]| (mean, square));
            let inputs =
                [value, gradient, mean, square, fix1, fix2, lr, shrink, rate1, beta2, rate2, eps];
            let [value, mean, square] = Array::run(program.clone(), &inputs);
            (value, [mean, square, after.clone()])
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

/// What one step's updates share, for each device and dtype.
struct Rule {
    program: Arc<Program>,
    zero: Array,
    settings: [Array; 6],
}

impl Rule {
    fn new(settings: [f64; 6], value: &Array) -> Self {
        let program = Program::trace([value.dtype(); 12], |inputs| {
            update(std::array::from_fn(|i| inputs[i]))
        });
        Self {
            program: Arc::new(program),
            zero: value.scalar_like(0.0),
            settings: settings.map(|x| value.scalar_like(x)),
        }
    }
}

/// From the value, its gradient, its moments and the settings to the new value and moments.
fn update([value, gradient, old_mean, old_square, settings @ ..]: [Expr; 12]) -> [Expr; 3] {
    let [fix1, fix2, lr, shrink, rate1, beta2, rate2, eps] = settings;
    let mean = old_mean + rate1 * (gradient - old_mean);
    let square = beta2 * old_square + rate2 * gradient * gradient;
    let change = lr * (mean / fix1) / ((square / fix2).apply(Func::Sqrt) + eps);
    let proceed = fix1.with(Func::Ne, fix1.literal(0));
    [(value * shrink - change, value), (mean, old_mean), (square, old_square)]
        .map(|(new, old)| proceed.select(new, old))
}

/// One step of a count, which all parameters that have always been stepped together share.
struct Tick {
    before: Option<Array>,
    /// The count, twice, so that one kernel finds it and both corrections.
    after: Array,
    /// `1 − betaᶜᵒᵘⁿᵗ` for each beta, or zeros if the step is skipped. With that they fit in one
    /// buffer, which keeps the update within WebGPU's eight.
    corrections: [Array; 2],
}

impl Tick {
    fn new(count: Option<&Array>, log_betas: &Array, proceed: &Array) -> Self {
        let zero = log_betas.scalar_like(0.0);
        let inputs = [count.unwrap_or(&zero), log_betas, proceed];
        let [after, corrections] = Array::map(inputs, |[count, log_beta, proceed]| {
            let count = count + proceed.cast_like(count);
            let correction = (log_beta * count).apply(Func::Expm1).apply(Func::Neg);
            [count, proceed.select(correction, count.literal(0))]
        });
        let corrections = [0, 1].map(|beta| corrections.slice(0, beta, 1, 1).reshape(&[]));
        Self { before: count.cloned(), after, corrections }
    }

    fn serves(&self, count: Option<&Array>, value: &Array) -> bool {
        match (&self.before, count) {
            (Some(before), Some(count)) => before.shares_storage_with(count),
            (None, None) => can_mix(&self.after, value),
            _ => false,
        }
    }
}

fn can_mix(a: &Array, b: &Array) -> bool {
    (a.dtype(), a.device()) == (b.dtype(), b.device())
}

fn upload_logarithms(betas: [f64; 2], beside: &Array) -> Array {
    let logarithms = Array::from_bytes(
        bytemuck::cast_slice(&betas.map(f64::ln)),
        DType::F64,
        &[2],
        &Device::cpu(),
    );
    logarithms.cast(beside.dtype()).to_device(beside.device())
}

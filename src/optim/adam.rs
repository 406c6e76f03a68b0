//! Adam, with weight decay in the gradient or apart from it.

use std::sync::Arc;

use smallvec::smallvec;

use super::step::{COUNT, Slots, State, Update, find_or_add};
use super::{Rule, checked_betas, decayed, first_order, non_negative};
use crate::ir::{Expr, Func, Program};
use crate::tensor::Array;
use crate::{DType, Device, Module};

pub(super) const MEAN: &str = "exp_avg";
pub(super) const SQUARE: &str = "exp_avg_sq";

/// Adam, as `torch.optim.Adam` does it, and with its defaults.
#[derive(Debug)]
pub struct Adam {
    slots: Slots,
    rule: Moments,
}

/// Adam with decoupled weight decay, as `torch.optim.AdamW` does it, and with its defaults.
#[derive(Debug)]
pub struct AdamW {
    slots: Slots,
    rule: Moments,
}

macro_rules! adam {
    ($optimizer:ident, is_decoupled: $is_decoupled:literal, weight_decay: $decay:literal) => {
        impl $optimizer {
            /// An optimizer for the parameters of `module`.
            #[track_caller]
            pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
                let slots = Slots::new(stringify!($optimizer), module, lr, $decay);
                let (betas, log_betas) = ([0.9, 0.999], Vec::new());
                let rule = Moments { betas, log_betas, eps: 1e-8, is_decoupled: $is_decoupled };
                Self { slots, rule }
            }

            /// Sets how slowly the means of the gradient and of its square forget: 0.9 and 0.999 by
            /// default.
            #[must_use]
            #[track_caller]
            pub fn betas(mut self, first: f64, second: f64) -> Self {
                let betas = checked_betas(first, second);
                self.rule = Moments { betas, log_betas: Vec::new(), ..self.rule };
                self
            }

            /// Sets what is added to the root of the second moment: 1e-8 by default.
            #[must_use]
            #[track_caller]
            pub fn eps(mut self, eps: f64) -> Self {
                self.rule.eps = non_negative("eps", eps);
                self
            }
        }
    };
}

adam!(Adam, is_decoupled: false, weight_decay: 0.0);
adam!(AdamW, is_decoupled: true, weight_decay: 0.01);
first_order!(Adam, "Adds `weight_decay · value` to each gradient.");
first_order!(AdamW, "Shrinks each value by `lr · weight_decay` of itself a step: 0.01 by default.");

#[derive(Debug)]
struct Moments {
    betas: [f64; 2],
    /// The betas' logarithms, uploaded once for each device and dtype.
    log_betas: Vec<Array>,
    eps: f64,
    is_decoupled: bool,
}

impl Rule for Moments {
    /// The count is on the device, because the device decides whether a step is skipped.
    fn state_names(&self) -> Vec<&'static str> {
        vec![MEAN, SQUARE, COUNT]
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        let (mut kernels, mut ticks) = (Vec::<Kernel>::new(), Vec::<Tick>::new());
        self.log_betas.retain(|uploaded| uploaded.known_fault().is_ok());
        move |update @ Update { value, gradient, proceed, lr, weight_decay, .. }| {
            let (count, [beta1, beta2]) = (update.known(COUNT), self.betas);
            let decay = if self.is_decoupled { 1.0 - lr * weight_decay } else { weight_decay };
            let settings = [lr, decay, 1.0 - beta1, beta2, 1.0 - beta2, self.eps];
            let log_betas = find_or_add(
                &mut self.log_betas,
                |known| can_mix(known, value),
                || upload_logarithms(self.betas, value),
            );
            let Kernel { program, scalars, .. } = find_or_add(
                &mut kernels,
                |kernel| kernel.settings == settings && can_mix(&kernel.scalars[0], value),
                || Kernel::new(settings, self.is_decoupled, value),
            );
            let Tick { after, corrections: [fix1, fix2], .. } = find_or_add(
                &mut ticks,
                |tick| tick.serves(count.as_ref(), value),
                || Tick::new(count.as_ref(), log_betas, proceed),
            );
            let [lr, decay, rate1, beta2, rate2, eps] = scalars;
            let (mean, square) = (&update.state(MEAN), &update.state(SQUARE));
            let inputs =
                [value, gradient, mean, square, fix1, fix2, lr, decay, rate1, beta2, rate2, eps];
            let [value, mean, square] = Array::run(program.clone(), &inputs);
            (value, smallvec![(MEAN, mean), (SQUARE, square), (COUNT, after.clone())])
        }
    }
}

/// What one step's updates share, for each group, device and dtype.
struct Kernel {
    program: Arc<Program>,
    settings: [f64; 6],
    scalars: [Array; 6],
}

impl Kernel {
    fn new(settings: [f64; 6], is_decoupled: bool, value: &Array) -> Self {
        let program = Program::trace([value.dtype(); 12], |inputs| update(inputs, is_decoupled));
        let scalars = settings.map(|x| value.scalar_like(x));
        Self { program, settings, scalars }
    }
}

/// From the value, its gradient, its moments and the settings to the new value and moments.
fn update(inputs: [Expr; 12], is_decoupled: bool) -> [Expr; 3] {
    let [value, gradient, old_mean, old_square, settings @ ..] = inputs;
    let [fix1, fix2, lr, decay, rate1, beta2, rate2, eps] = settings;
    let (shrunk, gradient) = match is_decoupled {
        true => (value * decay, gradient),
        false => (value, decayed(gradient, decay, value)),
    };
    let mean = old_mean + rate1 * (gradient - old_mean);
    let square = beta2 * old_square + rate2 * gradient * gradient;
    let change = lr * (mean / fix1) / ((square / fix2).apply(Func::Sqrt) + eps);
    let proceed = fix1.with(Func::Ne, fix1.literal(0));
    [(shrunk - change, value), (mean, old_mean), (square, old_square)]
        .map(|(new, old)| proceed.select(new, old))
}

/// One step of a count, which all parameters that have always been stepped together share.
struct Tick {
    before: Option<Array>,
    after: Array,
    /// `1 − betaᶜᵒᵘⁿᵗ` for each beta, or zeros if the step is skipped. That way they fit in one
    /// buffer, which keeps the update within WebGPU's limit of eight.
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
        let of_beta = |both: &Array, beta| both.slice(0, beta, 1, 1).reshape(&[]);
        let corrections = [0, 1].map(|beta| of_beta(&corrections, beta));
        Self { before: count.cloned(), after: of_beta(&after, 0), corrections }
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
    let logarithms = betas.map(f64::ln);
    let bytes = bytemuck::cast_slice(&logarithms);
    let on_host = Array::from_bytes(bytes, DType::F64, &[2], &Device::cpu());
    on_host.cast(beside.dtype()).to_device(beside.device())
}

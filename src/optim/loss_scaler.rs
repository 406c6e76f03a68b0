//! Dynamic loss scaling.

use std::sync::Arc;

use parking_lot::Mutex;

use super::scale_rule::{SCALES, ScaleRule};
use super::step::find_or_add;
use crate::autograd::ScaleState as State;
use crate::io::{StateVisitor, Stateful};
use crate::ir::{Func, Program, Scalar};
use crate::tensor::{Array, DeferredChecks, Location, Site};
use crate::{BackwardOptions, DType, Device, Gradients, Tensor};

const OP: &str = "LossScaler";
/// A run is checked for a stall once in this many steps, since a check costs a read.
const CHECK_INTERVAL: u64 = 128;

/// Keeps small gradients from vanishing in f16, as `torch.amp.GradScaler` does, and with its defaults.
///
/// It runs the backward pass on a multiple of the loss. The gradients that it returns are true to
/// scale again, and know whether they [`overflowed`](Gradients::overflowed), in which case an optimizer
/// skips its step. The scale then falls, and it grows after a run of good steps. The device decides
/// all this, so the host never waits.
///
/// Unlike PyTorch's, it recovers from any number of bad batches, and a run that goes on skipping every
/// step is an error.
///
/// ```
/// use tapegrad::{nn, optim, prelude::*};
///
/// let device = Device::auto()?;
/// let rng = Generator::new(0, &device);
/// let (model, x) = (nn::SwiGlu::new(16, 64, &rng), Tensor::randn([8, 16], &rng));
/// let (mut optimizer, mut scaler) = (optim::AdamW::new(&model, 1e-3), optim::LossScaler::new(&device));
/// for _ in 0..3 {
///     let loss = with_precision(Precision::Mixed, || nn::mse_loss(&model.forward(&x), &x));
///     optimizer.step(&scaler.backward(&loss));
/// }
/// assert_eq!(scaler.skipped_steps().item::<i64>()?, 0);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Debug)]
pub struct LossScaler {
    rule: ScaleRule,
    /// The rule, once it has been traced.
    program: Option<Arc<Program>>,
    steps: u64,
    /// Averaging its gradients over ranks corrects this.
    latest: Arc<Mutex<State>>,
    /// The latest state that is known to be computed, to resume from after a fault.
    last_good: State,
}

impl LossScaler {
    /// A scaler for losses on `device`.
    pub fn new(device: &Device) -> Self {
        let number = |value: i64, dtype| Array::constant(Scalar::Int(value), dtype, &[], device);
        let start = State {
            scale: number(1 << 16, DType::F32),
            streak: number(0, DType::I64),
            skipped: number(0, DType::I64),
        };
        let rule = ScaleRule {
            init_scale: 65536.0,
            growth_factor: 2.0,
            backoff_factor: 0.5,
            growth_interval: 2000,
        };
        let latest = Arc::new(start.clone().into());
        Self { rule, program: None, steps: 0, latest, last_good: start }
    }

    /// Sets the first scale: 65,536 by default. Every scale stays between 2⁻⁶⁴ and 2⁶⁴.
    #[must_use]
    #[track_caller]
    pub fn init_scale(self, scale: f64) -> Self {
        let is_valid = SCALES.contains(&scale);
        check_value!(is_valid, "{OP}: init_scale must be from 2⁻⁶⁴ to 2⁶⁴, but is {scale}");
        let start = State { scale: self.last_good.scale.scalar_like(scale), ..self.state() };
        let started = Self { latest: Arc::new(start.clone().into()), last_good: start, ..self };
        started.with_rule(|rule| ScaleRule { init_scale: scale, ..rule })
    }

    /// Sets what a run of good steps multiplies the scale by: 2 by default. With 1 it never grows.
    #[must_use]
    #[track_caller]
    pub fn growth_factor(self, growth_factor: f64) -> Self {
        check_value!(
            growth_factor >= 1.0 && growth_factor.is_finite(),
            "{OP}: growth_factor must be finite and at least 1, but is {growth_factor}"
        );
        self.with_rule(|rule| ScaleRule { growth_factor, ..rule })
    }

    /// Sets what an overflow multiplies the scale by: 0.5 by default.
    #[must_use]
    #[track_caller]
    pub fn backoff_factor(self, backoff_factor: f64) -> Self {
        check_value!(
            backoff_factor > 0.0 && backoff_factor < 1.0,
            "{OP}: backoff_factor must be between 0 and 1, but is {backoff_factor}"
        );
        self.with_rule(|rule| ScaleRule { backoff_factor, ..rule })
    }

    /// Sets how many good steps in a row make the scale grow: 2,000 by default.
    #[must_use]
    #[track_caller]
    pub fn growth_interval(self, growth_interval: u32) -> Self {
        check_value!(growth_interval > 0, "{OP}: growth_interval must be at least 1");
        self.with_rule(|rule| ScaleRule { growth_interval, ..rule })
    }

    fn with_rule(self, change: impl FnOnce(ScaleRule) -> ScaleRule) -> Self {
        Self { rule: change(self.rule), program: None, ..self }
    }

    /// [`Tensor::backward`] under the current scale, which it then updates. Each call counts as one step.
    #[track_caller]
    pub fn backward(&mut self, loss: &Tensor) -> Gradients {
        self.accumulate([loss.clone()])
    }

    /// The sum of the gradients of `losses`, under one scale and as one step. Each has its backward pass
    /// before the next is drawn, so an iterator can compute one micro-batch at a time.
    #[track_caller]
    pub fn accumulate(&mut self, losses: impl IntoIterator<Item = Tensor>) -> Gradients {
        let before = self.state();
        if !before.arrays().into_iter().any(Array::is_pending) {
            self.last_good = before.clone();
        }
        let (scale, mut scaled, mut total) = (&before.scale, Gradients::default(), None::<Array>);
        for loss in losses {
            let (is_one_float, home) =
                (loss.numel() == 1 && loss.dtype().is_float(), scale.device());
            check_shape!(is_one_float, "{OP}: the loss must be one float, but is {loss:?}");
            check_device!(
                loss.device() == home,
                "{OP}: it was made for {home}, but the loss is {loss:?}"
            );
            let seed = scale.cast(loss.dtype()).expand(loss.shape()).into();
            scaled += loss.backward_with(&BackwardOptions::new().upstream(&seed));
            let own = loss.whole_batch().cast(DType::F32).reshape(&[]);
            let own = own.with_checks(DeferredChecks::default());
            total = total.into_iter().chain([own]).reduce(|so_far, own| {
                let [sum] = Array::map([&so_far, &own], |[so_far, own]| [so_far + own]);
                sum
            });
        }
        let Some(total) = total else { mistake!(Value, "{OP}: there are no losses") };
        let _site = Site::of(OP).enter();
        let (after, overflows) = self.after(&before, &amax(&scaled, scale.device()), &total);
        self.steps += 1;
        if self.steps.is_multiple_of(CHECK_INTERVAL) {
            scaled.share_checks(self.expect_progress(&after.streak).checks());
        }
        *self.latest.lock() = after;
        scaled.scaled_by(scale, overflows, &self.latest)
    }

    /// A fault, if more steps in a row have been skipped than it takes to try every scale.
    #[track_caller]
    fn expect_progress(&self, streak: &Array) -> Array {
        const STALLED: &str = "every step is skipped, and no scale helps: the loss or a gradient is \
                               always NaN or infinite; detect_anomalies finds out why";
        let least = -self.rule.steps_through_all_scales().max(CHECK_INTERVAL as i64);
        let [goes_on] =
            Array::map([streak], |[streak]| [streak.literal(least).with(Func::Lt, streak)]);
        goes_on.verified(STALLED, OP, Location::caller())
    }

    /// The scale of the next step, as an f32 of rank 0.
    pub fn scale(&self) -> Tensor {
        self.state().scale.into()
    }

    /// How many steps have overflowed, as an i64 of rank 0.
    pub fn skipped_steps(&self) -> Tensor {
        self.state().skipped.into()
    }

    fn state(&self) -> State {
        let latest = self.latest.lock().clone();
        let has_fault = latest.arrays().iter().any(|array| array.known_fault().is_err());
        if has_fault { self.last_good.clone() } else { latest }
    }

    /// The next state, and an i32 that is 1 if the step is to be skipped.
    fn after(&mut self, before: &State, amax: &Array, loss: &Array) -> (State, Array) {
        let State { scale, streak, skipped } = before;
        let program = self.program.get_or_insert_with(|| self.rule.traced());
        let [scale, streak, overflows] = Array::run(program.clone(), &[scale, streak, amax, loss]);
        let [skipped] =
            Array::map([skipped, &overflows], |[so_far, new]| [so_far + new.cast_like(so_far)]);
        (State { scale, streak, skipped }, overflows)
    }
}

impl State {
    fn arrays(&self) -> [&Array; 3] {
        [&self.scale, &self.streak, &self.skipped]
    }
}

/// The greatest magnitude among the gradients, or NaN, on `home`.
fn amax(scaled: &Gradients, home: &Device) -> Array {
    let (arrays, mut devices) = (scaled.entries().map(|gradient| gradient.stored(OP)), Vec::new());
    for device in arrays.clone().map(Array::device) {
        find_or_add(&mut devices, |known| *known == device, || device);
    }
    let per_device = Vec::from_iter(devices.into_iter().map(|device| {
        let local = arrays.clone().filter(|array| array.device() == device);
        // A failed check, such as of a label, belongs to this step, and must not pass to the scale.
        Array::amax(local, device).with_checks(DeferredChecks::default()).to_device(home)
    }));
    match &per_device[..] {
        [only] => only.clone(),
        several => Array::amax(several, home),
    }
}

impl Stateful for LossScaler {
    fn visit_state(&mut self, visitor: &mut StateVisitor) {
        let mut parts = self.state().arrays().map(|array| Tensor::from(array.clone()));
        for (name, part) in ["scale", "growth_tracker", "skipped_steps"].iter().zip(&mut parts) {
            visitor.field(name, part);
        }
        if visitor.is_restoring() {
            let [scale, streak, skipped] = parts.map(|part| part.values(OP).clone());
            self.last_good = State { scale, streak, skipped };
            *self.latest.lock() = self.last_good.clone();
        }
    }
}

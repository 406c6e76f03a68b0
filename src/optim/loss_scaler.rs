//! Dynamic loss scaling.

use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;

use super::step::find_or_add;
use crate::autograd::gradients::ScaleState as State;
use crate::io::{StateVisitor, Stateful};
use crate::ir::{Expr, Func, Scalar};
use crate::tensor::{Array, Doubts, Site};
use crate::{BackwardOptions, DType, Device, Gradients, Tensor};

const OP: &str = "LossScaler";
/// From 2⁻⁶⁴ to 2⁶⁴, which is far beyond all use, and far from 0 and infinity in f32.
const SCALES: RangeInclusive<f64> = 1.0 / (1u128 << 64) as f64..=(1u128 << 64) as f64;
/// A scale under this part of the first has fallen far. It starts afresh if the scaled gradients are all
/// under `SMALL_PEAK`, since what made it fall has passed.
const FAR: f64 = 1.0 / 256.0;
const SMALL_PEAK: f64 = 1.0;
/// Under this they have also lost most of their bits in f16, and the step is skipped.
const LEAST_PEAK: f64 = 1.0 / 1024.0;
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
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: u32,
    init_scale: f64,
    steps: u64,
    /// Averaging its gradients over ranks corrects this.
    latest: Arc<Mutex<State>>,
    /// The latest that is known to have been computed, to go on from after a fault.
    sound: State,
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
        Self {
            growth_factor: 2.0,
            backoff_factor: 0.5,
            growth_interval: 2000,
            init_scale: 65536.0,
            steps: 0,
            latest: Arc::new(start.clone().into()),
            sound: start,
        }
    }

    /// Sets the first scale: 65,536 by default. Every scale stays between 2⁻⁶⁴ and 2⁶⁴.
    #[must_use]
    #[track_caller]
    pub fn init_scale(self, scale: f64) -> Self {
        assert!(
            SCALES.contains(&scale),
            "{OP}: init_scale must be from 2⁻⁶⁴ to 2⁶⁴, but is {scale}"
        );
        let start = State { scale: self.sound.scale.scalar_like(scale), ..self.state() };
        Self { latest: Arc::new(start.clone().into()), sound: start, init_scale: scale, ..self }
    }

    /// Sets what a run of good steps multiplies the scale by: 2 by default. With 1 it never grows.
    #[must_use]
    #[track_caller]
    pub fn growth_factor(self, growth_factor: f64) -> Self {
        assert!(
            growth_factor >= 1.0 && growth_factor.is_finite(),
            "{OP}: growth_factor must be finite and at least 1, but is {growth_factor}"
        );
        Self { growth_factor, ..self }
    }

    /// Sets what an overflow multiplies the scale by: 0.5 by default.
    #[must_use]
    #[track_caller]
    pub fn backoff_factor(self, backoff_factor: f64) -> Self {
        assert!(
            backoff_factor > 0.0 && backoff_factor < 1.0,
            "{OP}: backoff_factor must be between 0 and 1, but is {backoff_factor}"
        );
        Self { backoff_factor, ..self }
    }

    /// Sets how many good steps in a row make the scale grow: 2,000 by default.
    #[must_use]
    #[track_caller]
    pub fn growth_interval(self, growth_interval: u32) -> Self {
        assert!(growth_interval > 0, "{OP}: growth_interval must be at least 1");
        Self { growth_interval, ..self }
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
            self.sound = before.clone();
        }
        let (scale, mut scaled, mut total) = (&before.scale, Gradients::default(), None::<Tensor>);
        for loss in losses {
            assert!(
                loss.numel() == 1 && loss.dtype().is_float(),
                "{OP}: the loss must be one float, but is {loss:?}"
            );
            assert!(
                loss.device() == scale.device(),
                "{OP}: it was made for {}, but the loss is {loss:?}",
                scale.device()
            );
            let seed = scale.cast(loss.dtype()).expand(loss.shape()).into();
            scaled += loss.backward_with(&BackwardOptions::new().upstream(&seed));
            let own = Tensor::from(loss.values(OP).clone().with_doubts(Doubts::default()));
            total = total
                .into_iter()
                .chain([own.with_shape(&[]).to_dtype(DType::F32)])
                .reduce(|a, b| a + b);
        }
        let Some(total) = total else { panic!("{OP}: there are no losses") };
        let _site = Site::of(OP).enter();
        let (after, overflows) =
            self.after(&before, &peak(&scaled, scale.device()), total.values(OP));
        self.steps += 1;
        if self.steps.is_multiple_of(CHECK_INTERVAL) {
            scaled.share_doubts(self.expect_progress(&after.streak).doubts());
        }
        *self.latest.lock() = after;
        scaled.scaled_by(scale, overflows, &self.latest)
    }

    /// A fault, if more steps in a row have been skipped than it takes to try every scale.
    #[track_caller]
    fn expect_progress(&self, streak: &Array) -> Array {
        const STALLED: &str = "every step is skipped, and no scale helps: the loss or a gradient is \
                               always NaN or infinite; detect_anomalies finds out why";
        let most = ((SCALES.end() / SCALES.start()).log2() / -self.backoff_factor.log2()).ceil();
        let least = -(most as i64).max(CHECK_INTERVAL as i64);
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
        if has_fault { self.sound.clone() } else { latest }
    }

    /// The next state, and an i32 that is 1 if the step is to be skipped. `peak` is the greatest magnitude
    /// among the scaled gradients.
    fn after(
        &self,
        State { scale, streak, skipped }: &State,
        peak: &Array,
        loss: &Array,
    ) -> (State, Array) {
        let first = &scale.scalar_like(self.init_scale);
        let [scale, streak, overflows] =
            Array::map([scale, streak, peak, loss, first], |[scale, streak, peak, loss, first]| {
                fn is_finite(x: Expr) -> Expr {
                    x.apply(Func::Abs).is(Func::Lt, f64::INFINITY)
                }
                let (fits, is_far) =
                    (is_finite(peak / scale), scale.with(Func::Lt, first * first.literal(FAR)));
                let [restarts, vanishes] =
                    [SMALL_PEAK, LEAST_PEAK].map(|most| is_far * peak.is(Func::Lt, most));
                let is_taken = vanishes.select(fits.literal(0), fits);

                let [zero, one] = [0, 1].map(|count| streak.literal(count));
                let longer = streak.with(Func::Maximum, zero) + one;
                let goes_on = longer.is(Func::Lt, i64::from(self.growth_interval));
                let grown = goes_on.select(scale, scale * scale.literal(self.growth_factor));
                // No scale mends a loss that is not finite, so those never take it under 1.
                let floor = is_finite(loss)
                    .select(scale.literal(0), scale.with(Func::Minimum, scale.literal(1)));
                let shrunk =
                    (scale * scale.literal(self.backoff_factor)).with(Func::Maximum, floor);
                let scale = restarts
                    .select(first, fits.select(grown, shrunk))
                    .with(Func::Maximum, scale.literal(*SCALES.start()))
                    .with(Func::Minimum, scale.literal(*SCALES.end()));
                let streak = is_taken
                    .select(goes_on.select(longer, zero), streak.with(Func::Minimum, zero) - one);
                let is_taken = is_taken.cast(DType::I32);
                [scale, streak, is_taken.literal(1) - is_taken]
            });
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
fn peak(scaled: &Gradients, home: &Device) -> Array {
    let (arrays, mut devices) = (scaled.entries().map(|gradient| gradient.stored(OP)), Vec::new());
    for device in arrays.clone().map(Array::device) {
        find_or_add(&mut devices, |known| *known == device, || device);
    }
    let peaks = Vec::from_iter(devices.into_iter().map(|device| {
        let local = arrays.clone().filter(|array| array.device() == device);
        // A failed check, such as of a label, belongs to this step, and must not cling to the scale.
        Array::peak(local, device).with_doubts(Doubts::default()).to_device(home)
    }));
    match &peaks[..] {
        [only] => only.clone(),
        several => Array::peak(several, home),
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
            self.sound = State { scale, streak, skipped };
            *self.latest.lock() = self.sound.clone();
        }
    }
}

//! Random tensors.

use std::f64::consts::FRAC_1_SQRT_2;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::checks::expect_countable;
use super::create::expect_float_dtype;
use crate::autograd::{Mapped, Primitive, Saved, VmapLevels, apply};
use crate::ir::{Dims, Distribution, Dropout, Scalar, copied};
use crate::module::find_handles;
use crate::ops::Shape;
use crate::tensor::{Array, Site};
use crate::{DType, Device, Module, Tensor, Visitor};

/// A source of random tensors on one device: a seed, and a position in that seed's stream.
///
/// A clone shares the position. Integers and uniform values are the same on every device, and
/// normal ones agree to rounding.
///
/// Inside `vmap`, [`Randomness`](crate::autograd::Randomness) says which draws differ between examples.
#[derive(Clone)]
pub struct Generator {
    state: Arc<Mutex<[u64; 2]>>,
    device: Device,
}

impl Generator {
    /// The stream of `seed`, from its start.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self::from_state([seed, 0], device)
    }

    /// A generator that goes on from a saved [`state`](Self::state).
    pub fn from_state(state: [u64; 2], device: &Device) -> Self {
        Self { state: Arc::new(state.into()), device: device.clone() }
    }

    /// The seed and the position.
    pub fn state(&self) -> [u64; 2] {
        *self.state.lock()
    }

    /// Moves this generator, and all that share its stream, to a saved [`state`](Self::state).
    pub fn set_state(&self, state: [u64; 2]) {
        *self.state.lock() = state;
    }

    /// The generators that `module` holds, one for each stream.
    pub(crate) fn all_of(module: &(impl Module + ?Sized)) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for (_, generator) in find_handles::<Self>(module) {
            if !all.iter().any(|known| Arc::ptr_eq(&known.state, &generator.state)) {
                all.push(generator);
            }
        }
        all
    }

    /// A handle on the same stream and position, whose tensors are made on `device`.
    #[must_use]
    pub fn on(&self, device: &Device) -> Self {
        Self { state: self.state.clone(), device: device.clone() }
    }

    /// Where its tensors are made.
    pub fn device(&self) -> &Device {
        &self.device
    }

    #[track_caller]
    fn draw(&self, op: &str, distribution: Distribution, shape: &[usize]) -> Tensor {
        self.draw_for(op, distribution, shape, &VmapLevels::of_draw(None))
    }

    #[track_caller]
    fn draw_for(
        &self,
        op: &str,
        distribution: Distribution,
        shape: &[usize],
        vmaps: &VmapLevels,
    ) -> Tensor {
        let shape = &vmaps.shape_for(shape);
        let start = self.reserve(op, distribution, shape).map(|own| Scalar::Int(own as i64));
        vmaps.wrap_batched(Array::random(distribution, &start, shape, &self.device).into())
    }

    /// What a draw of this shape and dtype is to be like.
    #[track_caller]
    fn blank(&self, op: &str, shape: &[usize], dtype: DType) -> Tensor {
        expect_float_dtype(op, dtype.to_real(), &self.device);
        Tensor::filled(op, 0.into(), dtype, shape, &self.device)
    }

    /// Moves past a draw of `shape`, and returns the state before it.
    #[track_caller]
    fn reserve(&self, op: &str, distribution: Distribution, shape: &[usize]) -> [u64; 2] {
        expect_countable(op, shape);
        let mut state = self.state.lock();
        let before = *state;
        state[1] = before[1].wrapping_add(distribution.counters(shape.iter().product()) as u64);
        before
    }

    /// The next mask of `shape`, for the values of `tensor` or for those made from it.
    #[track_caller]
    pub(super) fn next_dropout(&self, rate: f64, shape: &[usize], tensor: &Tensor) -> Dropout {
        const OP: &str = "dropout";
        check_value!(
            (0.0..=1.0).contains(&rate),
            "{OP}: the rate must be from 0 to 1, but is {rate}"
        );
        self.expect_beside(OP, tensor);
        Dropout::new(rate, self.reserve(OP, Distribution::Kept, shape))
    }

    #[track_caller]
    fn expect_beside(&self, op: &str, tensor: &Tensor) {
        check_device!(
            self.device == *tensor.device(),
            "{op}: the generator is on {}, but the tensor is {tensor:?}",
            self.device
        );
    }

    #[track_caller]
    pub(super) fn draw_beside(
        &self,
        op: &str,
        distribution: Distribution,
        shape: &[usize],
        tensor: &Tensor,
    ) -> Tensor {
        self.expect_beside(op, tensor);
        self.draw_for(op, distribution, shape, &VmapLevels::of_draw(Some(tensor)))
    }
}

/// A module may hold a generator, and a checkpoint of that module then saves its state.
impl Module for Generator {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.provide(|| self.clone());
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("state", &self.state())
            .field("device", &self.device)
            .finish()
    }
}

impl Tensor {
    /// f32 values, uniform in [0, 1).
    #[track_caller]
    pub fn rand<Form>(shape: impl Shape<Form>, rng: &Generator) -> Self {
        rng.draw("rand", Distribution::Uniform, &shape.sizes())
    }

    /// f32 values from the standard normal distribution.
    #[track_caller]
    pub fn randn<Form>(shape: impl Shape<Form>, rng: &Generator) -> Self {
        rng.draw("randn", Distribution::Normal, &shape.sizes())
    }

    /// i64 values, uniform from `low` up to `high`, which is left out.
    #[track_caller]
    pub fn randint<Form>(low: i64, high: i64, shape: impl Shape<Form>, rng: &Generator) -> Self {
        rng.draw("randint", Distribution::Integers, &shape.sizes()).onto_range("randint", low, high)
    }

    /// [`Tensor::rand`] in a float or complex `dtype`. Each part of a complex value is uniform.
    #[track_caller]
    pub fn rand_as<Form>(shape: impl Shape<Form>, dtype: DType, rng: &Generator) -> Self {
        rng.blank("rand_as", &shape.sizes(), dtype).uniform("rand_as", rng)
    }

    /// [`Tensor::randn`] in a float or complex `dtype`. Each part of a complex value has a variance of ½.
    #[track_caller]
    pub fn randn_as<Form>(shape: impl Shape<Form>, dtype: DType, rng: &Generator) -> Self {
        rng.blank("randn_as", &shape.sizes(), dtype).normal("randn_as", rng)
    }

    /// [`Tensor::rand_as`] with this tensor's shape and dtype.
    #[track_caller]
    pub fn rand_like(&self, rng: &Generator) -> Self {
        self.uniform("rand_like", rng)
    }

    /// [`Tensor::randn_as`] with this tensor's shape and dtype.
    #[track_caller]
    pub fn randn_like(&self, rng: &Generator) -> Self {
        self.normal("randn_like", rng)
    }

    #[track_caller]
    pub(crate) fn uniform(&self, op: &str, rng: &Generator) -> Self {
        self.expect_float_or_complex(op);
        if self.dtype().is_complex() {
            return Self::from_parts(&self.real().uniform(op, rng), &self.real().uniform(op, rng));
        }
        let mut drawn = rng.draw_beside(op, Distribution::Uniform, self.shape(), self);
        if self.dtype().is_half() {
            // Rounding to the nearest could give 1.
            let spacing = self.dtype().epsilon_and_largest().0 / 2.0;
            drawn = (drawn / spacing).floor() * spacing;
        }
        drawn.to_dtype(self.dtype())
    }

    #[track_caller]
    pub(crate) fn normal(&self, op: &str, rng: &Generator) -> Self {
        self.expect_float_or_complex(op);
        if self.dtype().is_complex() {
            return Self::from_parts(&self.real().normal(op, rng), &self.real().normal(op, rng))
                * FRAC_1_SQRT_2;
        }
        rng.draw_beside(op, Distribution::Normal, self.shape(), self).to_dtype(self.dtype())
    }

    /// [`Tensor::randint`] with this tensor's shape and dtype.
    #[track_caller]
    pub fn randint_like(&self, low: i64, high: i64, rng: &Generator) -> Self {
        const OP: &str = "randint_like";
        self.expect_real(OP);
        let bits = rng.draw_beside(OP, Distribution::Integers, self.shape(), self);
        let drawn = bits.onto_range(OP, low, high);
        let dtype = self.dtype();
        let holds = |bound: i64| match dtype.is_float() {
            true => bound.unsigned_abs() as f64 <= 2.0 / dtype.epsilon_and_largest().0,
            false => dtype.holds(bound.into()),
        };
        let fits = holds(low) && holds(high - 1);
        check_value!(fits, "{OP}: {dtype} cannot hold every integer of {low}..{high}");
        drawn.to_dtype(dtype)
    }

    /// The i64 values from 0 up to `count`, shuffled.
    #[track_caller]
    pub fn randperm(count: usize, rng: &Generator) -> Self {
        let keys = rng.draw("randperm", Distribution::Integers, &[count]);
        keys.sorting_order("randperm", 0, false).to_dtype(DType::I64)
    }

    /// 1 with each of these probabilities, else 0. One outside [0, 1] is a fault.
    #[track_caller]
    pub fn bernoulli(&self, rng: &Generator) -> Self {
        const OP: &str = "bernoulli";
        self.expect_float(OP);
        let p = self.detach().widened();
        let is_valid = (p.ge(0) & p.le(1)).verified(OP, "a probability is not between 0 and 1");
        (rng.draw_beside(OP, Distribution::Uniform, self.shape(), self).lt(p) & is_valid)
            .to_dtype(self.dtype())
    }

    /// Draws `count` i64 positions from each row of weights along the last axis.
    ///
    /// The weights need not sum to 1. It is a fault if one is negative or not finite, or if a row
    /// has too few above zero.
    #[track_caller]
    pub fn multinomial(&self, count: usize, replacement: bool, rng: &Generator) -> Self {
        const OP: &str = "multinomial";
        let _site = Site::of(OP).enter();
        self.expect_float(OP);
        self.expect_axes(OP, 1);
        let (weights, axis) = (self.detach().widened(), self.ndim() - 1);
        let needed = if replacement { 1 } else { count.max(1) };
        let (fits, shape) = (needed <= self.shape()[axis], self.shape());
        check_value!(fits, "{OP}: cannot draw {count} from the last axis of shape {shape:?}");
        let are_sound = (weights.ge(0) & weights.isfinite()).all_keepdim(axis);
        let are_enough = weights.gt(0).sum_keepdim(axis).ge(needed);
        let is_valid = are_sound.verified(OP, "a weight is negative, NaN or infinite")
            & are_enough.verified(OP, "a row has too few weights above zero");

        let shape = self.shape_with(axis, if replacement { count } else { self.shape()[axis] });
        let bits = rng.draw_beside(OP, Distribution::Integers, &shape, self);
        let drawn = match replacement {
            true => weights.draw_by_totals(&bits),
            false => weights.draw_by_race(&bits, count),
        };
        is_valid.where_(drawn, 0)
    }

    /// Zeroes each value with probability `p`, and divides the others by `1 - p`.
    #[track_caller]
    pub fn dropout(&self, p: f64, rng: &Generator) -> Self {
        self.expect_float("dropout");
        if p == 0.0 {
            return self.unchanged();
        }
        let vmaps = VmapLevels::of_draw(Some(self));
        self.dropped(rng.next_dropout(p, &vmaps.shape_for(self.shape()), self), &vmaps)
    }

    /// [`Tensor::dropout`] of whole channels of `[batch, channels, length]`. The batch axis may be left out.
    #[track_caller]
    pub fn dropout1d(&self, p: f64, rng: &Generator) -> Self {
        self.dropout_of_channels("dropout1d", 1, p, rng)
    }

    /// [`Tensor::dropout1d`] of `[batch, channels, height, width]`.
    #[track_caller]
    pub fn dropout2d(&self, p: f64, rng: &Generator) -> Self {
        self.dropout_of_channels("dropout2d", 2, p, rng)
    }

    /// [`Tensor::dropout1d`] with three spatial axes.
    #[track_caller]
    pub fn dropout3d(&self, p: f64, rng: &Generator) -> Self {
        self.dropout_of_channels("dropout3d", 3, p, rng)
    }

    #[track_caller]
    fn dropout_of_channels(&self, op: &str, axes: usize, p: f64, rng: &Generator) -> Self {
        self.expect_float(op);
        check_value!((0.0..=1.0).contains(&p), "{op}: the rate must be from 0 to 1, but is {p}");
        let shape = [&self.shape()[..self.first_spatial_axis(op, axes)], &vec![1; axes]].concat();
        if p == 0.0 {
            return self.unchanged();
        }
        let ones = Self::constant(1.into(), self.dtype().register(), &shape, self.device());
        (self * ones.derived_from(self).dropout(p, rng)).to_dtype(self.dtype())
    }

    /// Under `dropout`, whose mask was drawn for each example of `vmaps`.
    #[track_caller]
    pub(super) fn dropped(&self, dropout: Dropout, vmaps: &VmapLevels) -> Self {
        if vmaps.is_empty() {
            return apply(Mask { dropout, shape: copied(self.shape()) }, &[self]) * dropout.factor;
        }
        let kept = Array::kept_by(dropout, &vmaps.shape_for(self.shape()), self.device());
        self * vmaps.wrap_batched(kept.into()) * dropout.factor
    }

    #[track_caller]
    fn onto_range(&self, op: &str, low: i64, high: i64) -> Self {
        let Some(span) = high.checked_sub(low).filter(|&span| span > 0) else {
            mistake!(Value, "{op}: the range {low}..{high} must hold from 1 to 2⁶³ − 1 values");
        };
        self.fmod(span) + low
    }

    /// Inverse-CDF sampling. The cumulative sums are of integers, since rounded
    /// totals could give a weight of zero some width.
    fn draw_by_totals(&self, bits: &Self) -> Self {
        /// Far enough below the 63 random bits for their remainder to be uniform.
        const LARGEST_TOTAL: f64 = (1u64 << 44) as f64;
        let unit = LARGEST_TOTAL / self.shape()[self.ndim() - 1] as f64;
        let totals = (self / self.max_keepdim(-1) * unit).to_dtype(DType::I64).cumsum(-1);
        totals.searchsorted(&bits.fmod(totals.narrow(-1, -1, 1).clamp_min(1)), true)
    }

    /// Sampling without replacement: the smallest of exponential variates whose rates are the weights.
    fn draw_by_race(&self, bits: &Self, count: usize) -> Self {
        const INTO_OPEN_UNIT: f64 = (1.0 - f32::EPSILON as f64) / i64::MAX as f64;
        let waits = -((bits + 0.5) * -INTO_OPEN_UNIT).log1p();
        (waits.log() - self.log()).argsort(-1, false).narrow(-1, 0, count)
    }
}

/// Zeroes what `dropout` does not keep. Its derivatives draw the mask again, so it saves nothing.
#[derive(Clone)]
struct Mask {
    dropout: Dropout,
    /// Of the mask, which any leading axes share.
    shape: Dims,
}

impl Primitive for Mask {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let x = inputs[0];
        let kept = Array::kept_by(self.dropout, &self.shape, x.device()).cast(x.dtype());
        let [masked] = Array::map([x, &kept], |[x, kept]| [x * kept]);
        masked
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        apply(self.clone(), &[grad])
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        apply(self.clone(), &[tangent])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(self.clone(), &[inputs[0].value])
    }
}

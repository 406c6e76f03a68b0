//! The Concrete distributions (Maddison and others, 2017; Jang and others, 2017): soft draws of a class, which have gradients.

use super::arguments::{
    Domain, blank, drawn_share, inside_unit, least_draw, parameters, sums_to_one, unless,
    value_beside,
};
use super::{Bernoulli, Categorical, Distribution};
use crate::ir::Dims;
use crate::ops::{Value, broadcast};
use crate::{Generator, Operand, Tensor};

/// The temperature in the dtype of `logits`, and the shape that it broadcasts to with their `batch`.
#[track_caller]
fn temperature_for(
    family: &'static str,
    temperature: Value,
    logits: &Tensor,
    batch: &[usize],
) -> (Tensor, Dims) {
    let given =
        [(temperature, Domain::Positive), (Value::Tensor(logits.zeros_of(&[])), Domain::Finite)];
    let ([temperature, _], shape) =
        parameters(family, given, "temperature must be positive and finite");
    (temperature, broadcast(family, &shape, batch))
}

/// A value between 0 and 1, which comes to a [`Bernoulli`] draw as its temperature falls.
#[derive(Clone, Debug)]
pub struct RelaxedBernoulli {
    temperature: Tensor,
    logits: Tensor,
    batch: Dims,
}

impl RelaxedBernoulli {
    const FAMILY: &str = "RelaxedBernoulli";

    /// With these probabilities of a value above ½.
    #[track_caller]
    pub fn from_probs(temperature: impl Operand, probs: impl Operand) -> Self {
        Self::of(temperature.value(), &Bernoulli::of_probs(Self::FAMILY, probs.value()))
    }

    /// With `sigmoid(logits)` as those.
    #[track_caller]
    pub fn from_logits(temperature: impl Operand, logits: impl Operand) -> Self {
        Self::of(temperature.value(), &Bernoulli::of_logits(Self::FAMILY, logits.value()))
    }

    /// A certain outcome counts as one whose odds are the largest float, since it would have no density.
    #[track_caller]
    fn of(temperature: Value, coin: &Bernoulli) -> Self {
        let logits = coin.logits();
        let (temperature, batch) =
            temperature_for(Self::FAMILY, temperature, &logits, logits.shape());
        Self {
            logits: logits.isinf().where_(logits.sign() * logits.dtype().finfo().max.ln(), &logits),
            temperature,
            batch,
        }
    }
}

impl Distribution for RelaxedBernoulli {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        let value = value_beside(value, &self.logits, &self.batch, &[]);
        let x = inside_unit(&value);
        let gap = &self.logits - &self.temperature * x.logit();
        let density = self.temperature.log() + gap.log_sigmoid() + (-gap).log_sigmoid()
            - x.log()
            - (-&x).log1p();
        unless(&(value.lt(0) | value.gt(1)), density)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let (is_above, uniform) = blank(&[&self.logits, &self.temperature], shape, &self.batch)
            .coin_and_fine_uniform("sample", rng);
        let below = (0.5 * uniform).logit();
        drawn_share(
            &((&self.logits + is_above.where_(-&below, &below)) / &self.temperature).sigmoid(),
        )
    }
}

/// Shares along the last axis, which come to a one-hot [`Categorical`] draw as their temperature falls.
///
/// A masked class has a share of exactly 0, and the density is over the others.
#[derive(Clone, Debug)]
pub struct RelaxedOneHotCategorical {
    /// With a last axis of size one.
    temperature: Tensor,
    classes: Categorical,
    batch: Dims,
}

impl RelaxedOneHotCategorical {
    const FAMILY: &str = "RelaxedOneHotCategorical";

    /// Each class has the greatest share with a probability in proportion to `probs [.., classes]`.
    #[track_caller]
    pub fn from_probs(temperature: impl Operand, probs: impl Operand) -> Self {
        Self::of(temperature.value(), Categorical::of_probs(Self::FAMILY, probs.value()))
    }

    /// With the softmax of `logits [.., classes]` as those probabilities.
    #[track_caller]
    pub fn from_logits(temperature: impl Operand, logits: impl Operand) -> Self {
        Self::of(temperature.value(), Categorical::of_logits(Self::FAMILY, logits.value()))
    }

    #[track_caller]
    fn of(temperature: Value, classes: Categorical) -> Self {
        let (temperature, batch) =
            temperature_for(Self::FAMILY, temperature, &classes.0.logs, classes.batch_shape());
        Self { temperature: temperature.unsqueeze(-1), classes, batch }
    }

    /// Which classes are masked, and the logits with 0 for those.
    #[track_caller]
    fn finite_logits(&self) -> (Tensor, Tensor) {
        let is_masked = self.classes.0.is_impossible();
        let logits = is_masked.where_(0, &self.classes.0.logs);
        (is_masked, logits)
    }
}

impl Distribution for RelaxedOneHotCategorical {
    fn batch_shape(&self) -> &[usize] {
        &self.batch
    }

    fn has_rsample(&self) -> bool {
        true
    }

    fn event_shape(&self) -> &[usize] {
        &self.classes.0.logs.shape()[self.classes.batch_shape().len()..]
    }

    /// Shares that are negative, or do not sum to 1, are a fault.
    fn log_prob(&self, value: &Tensor) -> Tensor {
        let (is_masked, logits) = self.finite_logits();
        let shares = value_beside(value, &logits, &self.batch, self.event_shape());
        let is_valid = (sums_to_one(value) & shares.ge(0).all(-1))
            .verified(Self::FAMILY, "a value is not shares that sum to 1");
        let logs = shares.subject_to(&is_valid).clamp_min(shares.dtype().finfo().tiny).log();
        let scores = unless(&is_masked, logits - &self.temperature * &logs).log_softmax(-1);
        let count = (!&is_masked).sum(-1).to_dtype(logs.dtype());
        let density = is_masked.where_(0, scores - logs).sum(-1)
            + count.lgamma()
            + (count - 1) * self.temperature.log().squeeze(-1);
        unless(&(is_masked & shares.gt(0)).any(-1), density)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let (is_masked, logits) = self.finite_logits();
        let zeros = blank(
            &[&logits, &self.temperature],
            shape,
            &[&self.batch, self.event_shape()].concat(),
        );
        let scores = (logits - zeros.exponential_draw("sample", rng).log()) / &self.temperature;
        is_masked
            .where_(0, unless(&is_masked, scores).softmax(-1).clamp_min(least_draw(zeros.dtype())))
    }
}

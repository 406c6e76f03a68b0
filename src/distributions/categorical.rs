//! The distribution of one among several classes.

use super::arguments::{Domain, expect_fit, parameters};
use super::{Distribution, KlDivergence};
use crate::ir::Kind;
use crate::ops::{Value, broadcast, expect_countable};
use crate::{Generator, Operand, Tensor};

/// Probabilities beside their logarithms. An impossible outcome's is −∞, and no derivative meets that.
#[derive(Clone, Debug)]
pub(super) struct Chances {
    pub probs: Tensor,
    pub logs: Tensor,
}

impl Chances {
    #[track_caller]
    pub fn of_probs(probs: Tensor) -> Self {
        let is_impossible = probs.eq(0);
        Self {
            logs: is_impossible.where_(f64::NEG_INFINITY, is_impossible.where_(1, &probs).log()),
            probs,
        }
    }

    #[track_caller]
    pub fn is_impossible(&self) -> Tensor {
        self.logs.eq(f64::NEG_INFINITY)
    }

    /// Each outcome's term of the entropy.
    #[track_caller]
    pub fn surprise(&self) -> Tensor {
        // A mask of the least float has a probability of 0 too, and its logarithm would overflow a gradient.
        -&self.probs * self.probs.eq(0).where_(0, &self.logs)
    }

    /// Each outcome's term of the divergence from `q`.
    #[track_caller]
    pub fn excess_over(&self, q: &Self) -> Tensor {
        let (is_impossible, is_missed) = (self.probs.eq(0), q.is_impossible());
        let finite = &self.probs * (&is_impossible | &is_missed).where_(0, &self.logs - &q.logs);
        (is_missed & !is_impossible).where_(f64::INFINITY, finite)
    }
}

/// The distribution of an i64 position along the last axis.
///
/// A class with a logit of −∞ or a probability of 0 is never drawn, and adds nothing to an entropy, a divergence or their
/// gradients.
#[derive(Clone, Debug)]
pub struct Categorical(pub(super) Chances);

impl Categorical {
    /// With probabilities in proportion to `probs [.., classes]`.
    #[track_caller]
    pub fn from_probs(probs: impl Operand) -> Self {
        Self::of_probs("Categorical", probs.value())
    }

    /// With the softmax of `logits [.., classes]` as the probabilities.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Self {
        Self::of_logits("Categorical", logits.value())
    }

    #[track_caller]
    pub(super) fn of_probs(family: &'static str, probs: Value) -> Self {
        let ([weights], shape) = parameters(
            family,
            [(probs, Domain::NotNegative)],
            "probs must be finite, and not negative",
        );
        expect_classes(family, &shape);
        let totals = weights.sum_keepdim(-1);
        let are_valid = Domain::Positive
            .holds(&totals)
            .verified(family, "a row of probs has no positive, finite sum");
        Self(Chances::of_probs(weights / totals.subject_to(&are_valid)))
    }

    #[track_caller]
    pub(super) fn of_logits(family: &'static str, logits: Value) -> Self {
        let Value::Tensor(logits) = logits else {
            mistake!(Value, "{family}: logits must be a tensor")
        };
        logits.expect_real(family);
        expect_classes(family, logits.shape());
        let reason = "a row of logits has NaN or ∞, or has only -∞";
        let logits = logits
            .widened()
            .subject_to(&logits.detach().max(-1).isfinite().verified(family, reason));
        let logs = logits.log_softmax(-1);
        Self(Chances { probs: logs.exp(), logs })
    }

    /// `[..batch, classes]`, with rows that sum to 1.
    pub fn probs(&self) -> Tensor {
        self.0.probs.clone()
    }

    /// Their logarithms.
    pub fn logits(&self) -> Tensor {
        self.0.logs.clone()
    }
}

#[track_caller]
fn expect_classes(family: &str, shape: &[usize]) {
    let has_classes = shape.last().is_some_and(|&size| size > 0);
    check_shape!(has_classes, "{family}: needs a last axis of classes, but the shape is {shape:?}");
}

impl Distribution for Categorical {
    fn batch_shape(&self) -> &[usize] {
        &self.0.logs.shape()[..self.0.logs.ndim() - 1]
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        const OP: &str = "log_prob";
        let logs = &self.0.logs;
        logs.expect_same_device(OP, value);
        value.expect_real(OP);
        expect_fit(value, self.batch_shape(), &[]);
        let classes = match value.dtype().kind() {
            Kind::Float => value
                .floor()
                .eq(value)
                .verified("Categorical", "a value is not a whole number")
                .where_(value.long(), 0),
            _ => value.long(),
        };
        // All the draws for one distribution go along one axis, so that its logits are not repeated for each.
        let shape = broadcast(OP, value.shape(), self.batch_shape());
        let (draws, batch) = shape.split_at(shape.len() - self.batch_shape().len());
        let listed = classes
            .checked_indices(OP, logs.size(-1))
            .expanded(&shape)
            .with_shape(&[&[draws.iter().product()], batch].concat());
        let table = logs.expanded(&[batch, &[logs.size(-1)]].concat());
        table.gathered(batch.len(), &listed.movedim(0, -1)).movedim(-1, 0).with_shape(&shape)
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        let whole = [shape, self.batch_shape()].concat();
        expect_countable("sample", &whole);
        self.0
            .probs
            .multinomial(shape.iter().product(), true, rng)
            .movedim(-1, 0)
            .with_shape(&whole)
    }

    fn entropy(&self) -> Tensor {
        self.0.surprise().sum(-1)
    }
}

impl KlDivergence for Categorical {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let [own, others] = [self, q].map(|each| each.0.logs.size(-1));
        check_shape!(
            own == others,
            "kl_divergence: the numbers of classes, {own} and {others}, differ"
        );
        self.0.excess_over(&q.0).sum(-1)
    }
}

//! Losses that compare an input with a target, element by element. The shapes must be equal:
//! broadcasting `[n, 1]` against `[n]` is rarely what was meant.

use super::{Reduction, widened_pair, with_reduction};
use crate::{DType, Tensor};

/// The mean of the squared differences between tensors of one shape.
#[track_caller]
pub fn mse_loss(input: &Tensor, target: &Tensor) -> Tensor {
    MseLoss::new().forward(input, target)
}

/// The mean of the absolute differences between tensors of one shape.
#[track_caller]
pub fn l1_loss(input: &Tensor, target: &Tensor) -> Tensor {
    L1Loss::new().forward(input, target)
}

/// The mean of half the squared difference up to `delta`, which goes on as a line beyond it.
#[track_caller]
pub fn huber_loss(input: &Tensor, target: &Tensor, delta: f64) -> Tensor {
    HuberLoss::new().delta(delta).forward(input, target)
}

/// [`huber_loss`] over its `beta`, so that the line has a slope of 1. With a `beta` of 0 it is [`l1_loss`].
#[track_caller]
pub fn smooth_l1_loss(input: &Tensor, target: &Tensor, beta: f64) -> Tensor {
    SmoothL1Loss::new().beta(beta).forward(input, target)
}

/// The mean cross-entropy between probabilities of one shape. For a sigmoid's,
/// [`binary_cross_entropy_with_logits`] is more accurate.
///
/// Each logarithm is at least −100, and has no gradient there. An input outside [0, 1] makes reading
/// the loss an error.
#[track_caller]
pub fn binary_cross_entropy(input: &Tensor, target: &Tensor) -> Tensor {
    BceLoss::new().forward(input, target)
}

/// The mean cross-entropy between `sigmoid(logits)` and probabilities of the same shape.
#[track_caller]
pub fn binary_cross_entropy_with_logits(logits: &Tensor, target: &Tensor) -> Tensor {
    BceWithLogitsLoss::new().forward(logits, target)
}

/// The mean of `target · (log(target) − input)`, where `input` holds log-probabilities. For the mean
/// divergence of a batch, use [`KlDivLoss`] with [`Reduction::BatchMean`].
#[track_caller]
pub fn kl_div(input: &Tensor, target: &Tensor) -> Tensor {
    KlDivLoss::new().forward(input, target)
}

with_reduction!(MseLoss, L1Loss, HuberLoss, SmoothL1Loss, BceLoss, BceWithLogitsLoss, KlDivLoss);

/// [`mse_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MseLoss {
    reduction: Reduction,
}

impl MseLoss {
    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let (difference, dtype) = difference("mse_loss", input, target);
        self.reduction.of(difference.square(), dtype)
    }
}

/// [`l1_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct L1Loss {
    reduction: Reduction,
}

impl L1Loss {
    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let (difference, dtype) = difference("l1_loss", input, target);
        self.reduction.of(difference.abs(), dtype)
    }
}

/// [`huber_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HuberLoss {
    reduction: Reduction,
    delta: Option<f64>,
}

impl HuberLoss {
    /// Sets where the square turns into a line: 1 by default.
    #[track_caller]
    pub fn delta(self, delta: f64) -> Self {
        let is_valid = delta > 0.0 && delta.is_finite();
        check_value!(is_valid, "huber_loss: delta must be positive, but is {delta}");
        Self { delta: Some(delta), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let (difference, dtype) = difference("huber_loss", input, target);
        self.reduction.of(huber(&difference, self.delta.unwrap_or(1.0)), dtype)
    }
}

/// [`smooth_l1_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SmoothL1Loss {
    reduction: Reduction,
    beta: Option<f64>,
}

impl SmoothL1Loss {
    /// Sets where the square turns into a line: 1 by default.
    #[track_caller]
    pub fn beta(self, beta: f64) -> Self {
        check_value!(
            beta >= 0.0 && beta.is_finite(),
            "smooth_l1_loss: beta must not be negative, but is {beta}"
        );
        Self { beta: Some(beta), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let (difference, dtype) = difference("smooth_l1_loss", input, target);
        let terms = match self.beta.unwrap_or(1.0) {
            0.0 => difference.abs(),
            beta => huber(&difference, beta) / beta,
        };
        self.reduction.of(terms, dtype)
    }
}

/// [`binary_cross_entropy`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceLoss {
    reduction: Reduction,
    weight: Option<Tensor>,
}

impl BceLoss {
    /// Multiplies the terms by weights that broadcast to them.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        const OP: &str = "binary_cross_entropy";
        const LEAST_LOG: f64 = -100.0;
        let ([p, target], dtype) = widened_pair(OP, input, target);
        let is_valid = (p.ge(0) & p.le(1)).verified(OP, "an input is not between 0 and 1");
        // 0 and 1 are kept away from the logarithms, whose infinities would reach the gradients.
        let (is_possible, is_uncertain) = (p.gt(0) & is_valid, p.lt(1));
        let of_yes = is_possible.where_(is_possible.where_(&p, 1).log(), LEAST_LOG);
        let of_no = is_uncertain.where_(is_uncertain.where_(-p, 0).log1p(), LEAST_LOG);
        let mut terms = (&target - 1.0) * of_no - target * of_yes.clamp_min(LEAST_LOG);
        if let Some(weight) = &self.weight {
            weight.expect_real(OP);
            terms *= weight.spread_over(OP, input.shape());
        }
        self.reduction.of(terms, dtype)
    }
}

/// [`binary_cross_entropy_with_logits`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceWithLogitsLoss {
    reduction: Reduction,
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
}

impl BceWithLogitsLoss {
    /// Multiplies the terms by weights that broadcast to them.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Multiplies the part of each term that is due to a positive target, likewise.
    pub fn pos_weight(self, weight: &Tensor) -> Self {
        Self { pos_weight: Some(weight.clone()), ..self }
    }

    /// The loss.
    #[track_caller]
    pub fn forward(&self, logits: &Tensor, target: &Tensor) -> Tensor {
        const OP: &str = "binary_cross_entropy_with_logits";
        let ([x, target], dtype) = widened_pair(OP, logits, target);
        let mut positive = &target * x.log_sigmoid();
        if let Some(weight) = &self.pos_weight {
            weight.expect_real(OP);
            positive *= weight.spread_over(OP, x.shape());
        }
        let mut terms = (target - 1.0) * (-&x).log_sigmoid() - positive;
        if let Some(weight) = &self.weight {
            weight.expect_real(OP);
            terms *= weight.spread_over(OP, x.shape());
        }
        self.reduction.of(terms, dtype)
    }
}

/// [`kl_div`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KlDivLoss {
    reduction: Reduction,
    is_log_target: bool,
}

impl KlDivLoss {
    /// Sets whether the target holds log-probabilities too.
    pub fn log_target(self, is_log_target: bool) -> Self {
        Self { is_log_target, ..self }
    }

    /// The loss. Where the target's probability is 0, so is the term.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, target: &Tensor) -> Tensor {
        let ([input, target], dtype) = widened_pair("kl_div", input, target);
        let probability = if self.is_log_target { target.exp() } else { target.clone() };
        // Kept away from both logarithms, whose infinities would reach the gradients.
        let is_impossible = probability.eq(0);
        let logarithm = match self.is_log_target {
            true => is_impossible.where_(0, target),
            false => is_impossible.where_(1, target).log(),
        };
        self.reduction.of(probability * (logarithm - is_impossible.where_(0, input)), dtype)
    }
}

#[track_caller]
fn difference(op: &str, input: &Tensor, target: &Tensor) -> (Tensor, DType) {
    let ([input, target], dtype) = widened_pair(op, input, target);
    (input - target, dtype)
}

#[track_caller]
fn huber(difference: &Tensor, delta: f64) -> Tensor {
    let (size, near) = (difference.abs(), difference.clamp(-delta, delta));
    size.lt(delta).where_(near.square() * 0.5, (size - 0.5 * delta) * delta)
}

//! The loss of connectionist temporal classification.

use super::{Reduction, with_reduction};
use crate::Tensor;

/// The negated log-likelihood of each target under every alignment with the input, over the target's length, and then
/// the mean of those. Class 0 is the blank.
///
/// `log_probs` is `[time, batch, classes]`, as from a `log_softmax`, and `targets` are integers `[batch, length]`, padded
/// with anything. The lengths are integers `[batch]`. A length or a target that is out of range is a fault.
///
/// An input too short for its target has a loss of ∞, and a gradient of 0.
#[track_caller]
pub fn ctc_loss(
    log_probs: &Tensor,
    targets: &Tensor,
    input_lengths: &Tensor,
    target_lengths: &Tensor,
) -> Tensor {
    CtcLoss::new().forward(log_probs, targets, input_lengths, target_lengths)
}

/// [`ctc_loss`] with options. Only a mean divides by the targets' lengths.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CtcLoss {
    reduction: Reduction,
    blank: usize,
    zeroes_infinity: bool,
}

with_reduction!(CtcLoss);

impl CtcLoss {
    /// Sets the class that stands for no label: 0 by default.
    pub fn blank(self, blank: usize) -> Self {
        Self { blank, ..self }
    }

    /// Sets whether an infinite loss counts as 0.
    pub fn zero_infinity(self, zeroes_infinity: bool) -> Self {
        Self { zeroes_infinity, ..self }
    }

    /// The loss, for the arguments that [`ctc_loss`] takes.
    #[track_caller]
    pub fn forward(
        &self,
        log_probs: &Tensor,
        targets: &Tensor,
        input_lengths: &Tensor,
        target_lengths: &Tensor,
    ) -> Tensor {
        let mut losses = log_probs.ctc_losses(targets, [input_lengths, target_lengths], self.blank);
        if self.zeroes_infinity {
            losses = losses.eq(f64::INFINITY).where_(0, losses);
        }
        if self.reduction == Reduction::Mean {
            losses /= target_lengths.clamp_min(1);
        }
        self.reduction.of(losses, log_probs.dtype())
    }
}

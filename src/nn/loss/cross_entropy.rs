//! Cross-entropy, with its options.

use super::{Reduction, with_reduction};
use crate::Tensor;
use crate::ir::Kind;

const OP: &str = "cross_entropy";

/// The mean cross-entropy between logits `[batch, classes, ..]` and integer labels `[batch, ..]`, or
/// between logits `[classes]` and one label. Floats of the logits' shape are taken as probabilities.
///
/// A label of −100 is ignored. Any other out of range makes reading the loss an error, and an
/// optimizer skip its step.
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Tensor {
    CrossEntropyLoss::new().forward(logits, labels)
}

/// The mean of the negated log-probabilities `[batch, classes, ..]` at the labels `[batch, ..]`:
/// [`cross_entropy`] without its `log_softmax`.
#[track_caller]
pub fn nll_loss(input: &Tensor, labels: &Tensor) -> Tensor {
    NllLoss::new().forward(input, labels)
}

/// [`nll_loss`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NllLoss(CrossEntropyLoss);

impl NllLoss {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how the terms are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self(self.0.reduction(reduction))
    }

    /// Sets the label that has no loss and does not count in a mean: −100 by default.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self(self.0.ignore_index(ignore_index))
    }

    /// Weighs each class. A mean then divides by the sum of the labels' weights.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self(self.0.weight(weight))
    }

    /// The loss, for the arguments that [`nll_loss`] takes.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, labels: &Tensor) -> Tensor {
        let (counts, ref labels) = self.0.counted(labels);
        self.0.combined("nll_loss", input.negative_log_likelihoods(labels), input, labels, counts)
    }
}

/// [`cross_entropy`] with options.
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropyLoss {
    pub(super) reduction: Reduction,
    ignore_index: i64,
    pub(super) weight: Option<Tensor>,
    pub(super) label_smoothing: f64,
}

impl Default for CrossEntropyLoss {
    fn default() -> Self {
        Self { reduction: Reduction::Mean, ignore_index: -100, weight: None, label_smoothing: 0.0 }
    }
}

with_reduction!(CrossEntropyLoss);

impl CrossEntropyLoss {
    /// Sets the label that has no loss and does not count in a mean: −100 by default.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// Weighs each class. A mean over labels then divides by the sum of their weights.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// Spreads this share of each target evenly over the classes.
    #[track_caller]
    pub fn label_smoothing(self, share: f64) -> Self {
        let is_valid = (0.0..=1.0).contains(&share);
        check_value!(is_valid, "{OP}: label_smoothing must be from 0 to 1, but is {share}");
        Self { label_smoothing: share, ..self }
    }

    /// The loss, for the arguments that [`cross_entropy`] takes.
    #[track_caller]
    pub fn forward(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        if labels.dtype().is_float() && labels.shape() == logits.shape() {
            let losses = self.smoothed(self.summed_over_classes(logits, Some(labels)), logits);
            return self.reduction.of(losses, logits.dtype());
        }
        let (counts, ref labels) = self.counted(labels);
        self.combined(OP, logits.cross_entropies(labels), logits, labels, counts)
    }

    /// Applies the options to the labels' `losses`. The last two are what [`Self::counted`] gave.
    #[track_caller]
    fn combined(
        &self,
        op: &'static str,
        mut losses: Tensor,
        logits: &Tensor,
        labels: &Tensor,
        counts: Option<Tensor>,
    ) -> Tensor {
        let mut weights = None;
        if let Some(weight) = self.class_weights(op, logits) {
            let listed = weight.rows_at(op, &labels.reshape([labels.numel()]));
            losses *= &*weights.insert(listed.reshape(labels.shape()));
        }
        losses = self.smoothed(losses, logits);
        if let Some(counts) = counts {
            losses = counts.where_(losses, 0);
            weights = Some(counts.where_(weights.unwrap_or_else(|| losses.ones_like()), 0));
        }
        match weights.filter(|_| self.reduction == Reduction::Mean) {
            Some(weights) => Reduction::None.of(losses.sum(..) / weights.sum(..), logits.dtype()),
            None => self.reduction.of(losses, logits.dtype()),
        }
    }

    #[track_caller]
    fn smoothed(&self, losses: Tensor, logits: &Tensor) -> Tensor {
        match self.label_smoothing {
            0.0 => losses,
            share => losses * (1.0 - share) + self.summed_over_classes(logits, None) * share,
        }
    }

    /// Which labels count, unless all do, and the labels with 0 for the others.
    #[track_caller]
    pub(super) fn counted(&self, labels: &Tensor) -> (Option<Tensor>, Tensor) {
        if !self.may_ignore(labels) {
            return (None, labels.clone());
        }
        let counts = labels.ne(self.ignore_index);
        let labels = counts.where_(labels, 0);
        (Some(counts), labels)
    }

    /// False where the host can tell, which spares the device a count.
    fn may_ignore(&self, labels: &Tensor) -> bool {
        let (dtype, ignored) = (labels.dtype(), self.ignore_index);
        dtype.kind() == Kind::Int
            && dtype.holds(ignored.into())
            && labels.whole_batch().known_range().is_none_or(|range| range.contains(&ignored))
    }

    #[track_caller]
    fn class_weights(&self, op: &str, logits: &Tensor) -> Option<Tensor> {
        let weight = self.weight.as_ref()?;
        logits.expect_same_device(op, weight);
        check_shape!(
            weight.shape() == [logits.shape()[class_axis(logits)]],
            "{op}: weight {:?} does not fit logits {:?}; the classes are axis 1",
            weight.shape(),
            logits.shape()
        );
        weight.expect_real(op);
        Some(weight.to_dtype(logits.dtype().register()))
    }

    /// The losses against `probabilities`, or else against uniform ones.
    #[track_caller]
    fn summed_over_classes(&self, logits: &Tensor, probabilities: Option<&Tensor>) -> Tensor {
        logits.expect_float(OP);
        logits.expect_axes(OP, 1);
        let axis = class_axis(logits);
        let mut terms = -logits.widened().movedim(axis, -1).log_softmax(-1);
        if let Some(weight) = self.class_weights(OP, logits) {
            terms *= weight;
        }
        match probabilities {
            Some(probabilities) => (terms * probabilities.movedim(axis, -1)).sum(-1),
            None => terms.mean(-1),
        }
    }
}

fn class_axis(logits: &Tensor) -> usize {
    usize::from(logits.ndim() > 1)
}

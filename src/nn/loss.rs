//! Losses.

use crate::Tensor;

/// The mean of the squared differences.
///
/// The shapes must be equal: broadcasting `[n, 1]` against `[n]` is rarely what was meant.
#[track_caller]
pub fn mse_loss(input: &Tensor, target: &Tensor) -> Tensor {
    assert!(
        input.shape() == target.shape(),
        "mse_loss: shapes {:?} and {:?} differ",
        input.shape(),
        target.shape()
    );
    let difference = input - target;
    difference.widened().square().mean(..).to_dtype(difference.real_dtype())
}

/// The mean cross-entropy between logits `[batch, classes, ..]` and integer labels `[batch, ..]`,
/// or between logits `[classes]` and one label.
///
/// A label out of range makes reading the loss an error, and an optimizer skip its step.
#[track_caller]
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Tensor {
    CrossEntropyLoss::new().forward(logits, labels)
}

/// How a loss combines its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Each by itself.
    None,
}

/// [`cross_entropy`] with options.
#[derive(Clone, Debug, Default)]
pub struct CrossEntropyLoss {
    reduction: Reduction,
}

impl CrossEntropyLoss {
    /// The options of [`cross_entropy`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how the labels' losses are combined.
    #[must_use]
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction }
    }

    /// The loss, for the arguments that [`cross_entropy`] takes.
    #[track_caller]
    pub fn forward(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        let losses = logits.cross_entropies(labels);
        let loss = match self.reduction {
            Reduction::Mean => losses.mean(..),
            Reduction::Sum => losses.sum(..),
            Reduction::None => losses,
        };
        loss.to_dtype(logits.dtype())
    }
}

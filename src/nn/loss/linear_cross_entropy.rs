//! An output layer and its cross-entropy as one op, with the options of the loss.

use super::{CrossEntropyLoss, Reduction, cross_entropy};
use crate::module::is_captured;
use crate::nn::Linear;
use crate::ops::LabelledRows;
use crate::tensor::Site;
use crate::{Param, Tensor};

const OP: &str = "linear_cross_entropy";

/// The mean [`cross_entropy`](super::cross_entropy) of the logits `hidden.linear(weight, bias)`, of
/// which at most 256 MiB exist at a time, or the weight's size in f32 if that is more. `hidden` is
/// `[.., width]`, `weight` is `[classes, width]`, and the integer `labels` are `[..]`.
///
/// It computes the gradients of its tracked inputs along with the loss, so evaluate under
/// [`no_grad`](crate::no_grad). Under [mixed precision](crate::Precision::Mixed) the logits are
/// halves, and the loss is f32.
///
/// All logits do exist in f64, for over 2²⁰ classes, under `vmap` and `jvp`, and for higher derivatives.
///
/// ```
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (table, hidden) = (nn::Embedding::new(1000, 16, &rng), Tensor::randn([2, 3, 16], &rng));
/// let labels = Tensor::from_slice(&[5, 999, -100, 0, 7, 7], [2, 3], rng.device());
/// let grads = nn::linear_cross_entropy(&hidden, &table.weight.value(), None, &labels).backward();
/// assert_eq!(grads[&table.weight].shape(), [1000, 16]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn linear_cross_entropy(
    hidden: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    labels: &Tensor,
) -> Tensor {
    CrossEntropyLoss::new().forward_linear(hidden, weight, bias, labels)
}

impl Linear {
    /// [`linear_cross_entropy`] through this layer and any adapter. All logits exist only if they are captured.
    #[track_caller]
    pub(crate) fn cross_entropy(&self, hidden: &Tensor, labels: &Tensor) -> Tensor {
        if is_captured(self) {
            return cross_entropy(&self.forward(hidden).flatten(0, -2), &labels.flatten(0, -1));
        }
        let (weight, bias) = (self.weight.value(), self.bias.as_ref().map(Param::value));
        let Some([low, up]) = self.adapter.factors(hidden) else {
            return linear_cross_entropy(hidden, &weight, bias.as_ref(), labels);
        };
        // An adapter's product is that of a few more columns on both sides.
        let [hidden, weight] = [[hidden, &low], [&weight, &up]]
            .map(|[own, added]| Tensor::cat(&[own, &added.to_dtype(own.dtype())], -1));
        linear_cross_entropy(&hidden, &weight, bias.as_ref(), labels)
    }
}

impl CrossEntropyLoss {
    /// The loss, for the arguments that [`linear_cross_entropy`] takes. With [`Reduction::None`] the
    /// backward pass computes each chunk of logits again.
    #[track_caller]
    pub fn forward_linear(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        labels: &Tensor,
    ) -> Tensor {
        let _site = Site::of(OP).enter();
        let (counts, labels) = self.counted(labels);
        let rows = LabelledRows::new(hidden, weight, bias, &labels);
        let (shape, dtype) = (rows.labels.shape(), rows.hidden.dtype());
        let counts = counts.map(|counts| counts.with_shape(shape));
        let counted = |terms: Tensor| match &counts {
            Some(counts) => counts.where_(terms, 0),
            None => terms,
        };
        let class_weights = self.weights_of_classes(&rows);
        let label_weights = match &self.weight {
            Some(_) => class_weights.rows_at(OP, &rows.labels),
            None => Tensor::constant(1.into(), dtype, shape, hidden.device()),
        };
        let (shares, extras) = match self.label_smoothing {
            0.0 => (label_weights.clone(), None),
            share => (
                &label_weights * (1.0 - share) + class_weights.mean(..) * share,
                Some(counted(margins(&rows, &class_weights) * share)),
            ),
        };
        if self.reduction == Reduction::None {
            let losses = counted(rows.losses() * shares);
            let losses = extras.into_iter().fold(losses, |losses, extras| losses + extras);
            return losses.with_shape(labels.shape()).to_dtype(rows.dtype);
        }
        // Recorded first, so that the gradients can be divided as they are stored.
        let number =
            |count: usize| Tensor::constant((count as f64).into(), dtype, &[], hidden.device());
        let divisor = match self.reduction {
            Reduction::Mean if counts.is_none() && self.weight.is_none() => number(labels.numel()),
            Reduction::Mean => counted(label_weights).sum(..),
            Reduction::BatchMean => number(*labels.shape().first().unwrap_or(&1)),
            Reduction::Sum | Reduction::None => number(1),
        };
        let total = rows.total(&counted(shares), self.weight.is_none());
        let total = extras.into_iter().fold(total, |total, extras| total + extras.sum(..));
        (total / divisor).to_dtype(rows.dtype)
    }

    #[track_caller]
    fn weights_of_classes(&self, rows: &LabelledRows) -> Tensor {
        let (classes, dtype) = (&rows.weight.shape()[..1], rows.weight.dtype());
        let Some(weight) = &self.weight else {
            return Tensor::constant(1.into(), dtype, classes, rows.weight.device());
        };
        rows.weight.expect_same_device(OP, weight);
        let (own, layer) = (weight.shape(), rows.weight.shape());
        check_shape!(
            own == classes,
            "{OP}: the class weights {own:?} do not fit the layer's weight {layer:?}"
        );
        weight.to_dtype(dtype)
    }
}

/// For each row, the mean of how far its label's logit lies above each class's, times that class's
/// weight. Smoothing adds this to a multiple of the label's loss. It is linear, so it needs no logits.
#[track_caller]
fn margins(rows: &LabelledRows, class_weights: &Tensor) -> Tensor {
    let above_mean = |table: &Tensor| {
        let mean = (table * class_weights.unsqueeze(1)).mean(0);
        table.rows_at(OP, &rows.labels) * class_weights.mean(..) - mean
    };
    let margins = (&rows.hidden * above_mean(&rows.weight)).sum(1);
    rows.bias.iter().fold(margins, |sum, bias| sum + above_mean(&bias.unsqueeze(1)).squeeze(1))
}

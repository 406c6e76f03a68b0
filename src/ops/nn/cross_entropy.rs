//! Cross-entropy between logits and class labels.

use super::by_rows::launch_rows;
use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Kind, RowKernel};
use crate::tensor::Array;

impl Tensor {
    /// The loss of each label, widened. The classes are axis 1 of these logits, or the only axis.
    #[track_caller]
    pub(crate) fn cross_entropies(&self, labels: &Self) -> Self {
        let [logits, column] = self.labelled_rows("cross_entropy", "logits", labels);
        apply_fused(CrossEntropy, &[&logits, &column]).with_shape(labels.shape())
    }

    /// Likewise, for log-probabilities.
    #[track_caller]
    pub(crate) fn negative_log_likelihoods(&self, labels: &Self) -> Self {
        let [rows, column] = self.labelled_rows("nll_loss", "log-probabilities", labels);
        -rows.gathered(1, &column).widened().with_shape(labels.shape())
    }

    /// These `scores` as `[rows, classes]`, and the checked labels as `[rows, 1]`.
    #[track_caller]
    fn labelled_rows(&self, op: &'static str, scores: &str, labels: &Self) -> [Self; 2] {
        self.expect_float(op);
        self.expect_same_device(op, labels);
        let dtype = labels.dtype();
        check_dtype!(dtype.kind() == Kind::Int, "{op}: labels must be integers, not {dtype}");
        let class_axis = usize::from(self.ndim() > 1);
        let others: Vec<_> = (0..self.ndim()).filter(|&axis| axis != class_axis).collect();
        let fits =
            self.ndim() > 0 && others.iter().map(|&axis| &self.shape()[axis]).eq(labels.shape());
        check_shape!(
            fits,
            "{op}: {scores} {:?} do not fit labels {:?}; the classes are axis 1",
            self.shape(),
            labels.shape()
        );
        let rows = self.permute([others, vec![class_axis]].concat()).as_rows();
        let column =
            labels.checked_indices(op, self.shape()[class_axis]).with_shape(&[labels.numel(), 1]);
        [rows, column]
    }
}

/// Logits `[rows, classes]` and labels `[rows, 1]` give widened losses `[rows, 1]`.
struct CrossEntropy;

impl Fused for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (logits, labels) = (&inputs[0], &inputs[1]);
        -logits.widened().log_softmax(1).gathered(1, labels)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let rows = inputs[0].shape()[0];
        let [losses, stats] =
            launch_rows(RowKernel::CrossEntropy, inputs, [&[rows, 1], &[rows, 2]])?;
        Some((losses, vec![stats]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let arguments = [inputs[0], inputs[1], &residuals[0], grad];
        let [of_logits] =
            launch_rows(RowKernel::CrossEntropyBackward, &arguments, [inputs[0].shape()])?;
        Some(vec![of_logits.cast(inputs[0].dtype())])
    }
}

//! Softmax and its logarithm.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::RowKernel;
use crate::ops::Integer;
use crate::ops::autocast::precise_dtype;
use crate::tensor::Array;

impl Tensor {
    /// `exp(x) / Σ exp(x)` along `axis`, without overflow. A row of -∞ alone gives NaN.
    #[track_caller]
    pub fn softmax(&self, axis: impl Integer) -> Self {
        self.expect_float("softmax");
        let axis = self.axis("softmax", axis);
        let along_last = self.transpose(axis, -1);
        apply_fused(Softmax, &[&along_last.as_rows()])
            .with_shape(along_last.shape())
            .transpose(axis, -1)
            .to_dtype(precise_dtype(self.dtype()))
    }

    /// The logarithm of [`Tensor::softmax`], accurate where that would underflow.
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Integer) -> Self {
        self.expect_float("log_softmax");
        let axis = self.axis("log_softmax", axis);
        let shifted = self.widened().below_peak(axis);
        (&shifted - shifted.exp().sum_keepdim(axis).log()).to_dtype(precise_dtype(self.dtype()))
    }

    /// The shift changes neither a softmax nor any of its derivatives, so it counts as a constant.
    #[track_caller]
    fn below_peak(&self, axis: usize) -> Self {
        if self.numel() == 0 { self.clone() } else { self - self.detach().max_keepdim(axis) }
    }
}

/// The output is widened.
struct Softmax;

impl Fused for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let exponentials = inputs[0].widened().below_peak(1).exp();
        &exponentials / exponentials.sum_keepdim(1)
    }

    fn has_kernel(&self, shape: &[usize]) -> bool {
        shape[1] <= RowKernel::MAX_WIDTH
    }

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let [y] = Array::rows(RowKernel::Softmax, inputs, [inputs[0].shape()]);
        (y.clone(), vec![y])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let [of_x] =
            Array::rows(RowKernel::SoftmaxBackward, &[&residuals[0], grad], [grad.shape()]);
        vec![of_x.cast(inputs[0].dtype())]
    }
}

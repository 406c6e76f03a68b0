//! Softmax and its logarithm.

use super::by_rows::launch_rows;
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
        let shifted = self.widened().below_max(axis);
        (&shifted - shifted.exp().sum_keepdim(axis).log()).to_dtype(precise_dtype(self.dtype()))
    }

    /// The shift changes neither a softmax nor any of its derivatives, so it counts as a constant.
    #[track_caller]
    fn below_max(&self, axis: usize) -> Self {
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
        let exponentials = inputs[0].widened().below_max(1).exp();
        &exponentials / exponentials.sum_keepdim(1)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let [y] = launch_rows(RowKernel::Softmax, inputs, [inputs[0].shape()])?;
        Some((y.clone(), vec![y]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let [of_x] =
            launch_rows(RowKernel::SoftmaxBackward, &[&residuals[0], grad], [grad.shape()])?;
        Some(vec![of_x.cast(inputs[0].dtype())])
    }
}

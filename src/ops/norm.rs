//! Normalisation.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Reducer, RowKernel};
use crate::tensor::Array;

impl Tensor {
    /// `x / sqrt(mean(x²) + eps) · weight` along the last axis, whose size `weight` has.
    #[track_caller]
    pub fn rms_norm(&self, weight: &Self, eps: f64) -> Self {
        self.expect_matching_floats("rms_norm", weight);
        let fits = weight.ndim() == 1 && self.shape().ends_with(weight.shape());
        assert!(
            fits,
            "rms_norm: input {:?} does not fit weight {:?}",
            self.shape(),
            weight.shape()
        );
        assert!(eps >= 0.0, "rms_norm: eps must not be negative, but is {eps}");
        apply_fused(RmsNorm { eps }, &[&self.as_rows(), weight]).with_shape(self.shape())
    }
}

struct RmsNorm {
    eps: f64,
}

impl Fused for RmsNorm {
    fn name(&self) -> &'static str {
        "rms_norm"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (x, weight) = (&inputs[0], &inputs[1]);
        x * (x.square().mean_keepdim(1) + self.eps).rsqrt() * weight
    }

    fn has_kernel(&self, shape: &[usize]) -> bool {
        shape[1] <= RowKernel::MAX_WIDTH
    }

    fn forward(&self, inputs: &[&Array], _: bool) -> (Array, Residuals) {
        let (x, weight) = (inputs[0], as_row(inputs[1]));
        let kernel = RowKernel::RmsNorm { eps: self.eps as f32 };
        let [y, scales] = Array::rows(kernel, &[x, &weight], [x.shape(), &[x.shape()[0], 1]]);
        (y, vec![scales])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let (x, weight, scales) = (inputs[0], as_row(inputs[1]), &residuals[0]);
        let [of_x] =
            Array::rows(RowKernel::RmsNormBackward, &[x, &weight, scales, grad], [x.shape()]);
        let bands = [x.shape()[0].div_ceil(RowKernel::BAND), x.shape()[1]];
        let [by_band] = Array::rows(RowKernel::RmsNormWeightBackward, &[x, scales, grad], [&bands]);
        vec![of_x, by_band.reduce(Reducer::Sum, &[0]).reshape(inputs[1].shape())]
    }
}

fn as_row(vector: &Array) -> Array {
    vector.reshape(&[1, vector.count()])
}

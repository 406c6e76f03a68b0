//! Normalisation.

use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Reducer, RowKernel};
use crate::tensor::Array;

impl Tensor {
    /// `x / sqrt(mean(x²) + eps) · weight` along the last axis, whose size `weight` has.
    #[track_caller]
    pub fn rms_norm(&self, weight: &Self, eps: f64) -> Self {
        self.expect_per_column("rms_norm", "weight", weight);
        assert!(eps >= 0.0, "rms_norm: eps must not be negative, but is {eps}");
        let normalized =
            apply_fused(RmsNorm { eps }, &[&self.widened().as_rows(), &weight.widened()]);
        normalized.with_shape(self.shape()).to_dtype(self.dtype())
    }

    /// `(x - mean) / sqrt(variance + eps) · weight + bias` along the last axis, whose size `weight`
    /// and `bias` have.
    #[track_caller]
    pub fn layer_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        const OP: &str = "layer_norm";
        self.expect_float(OP);
        self.expect_axes(OP, 1);
        assert!(eps >= 0.0, "{OP}: eps must not be negative, but is {eps}");
        for (name, part) in [("weight", weight), ("bias", bias)] {
            if let Some(part) = part {
                self.expect_per_column(OP, name, part);
            }
        }
        let weight = weight.cloned().unwrap_or_else(|| {
            Self::constant(1.into(), self.dtype(), &self.shape()[self.ndim() - 1..], self.device())
        });
        let mut output =
            self.widened().centred(&[self.ndim() - 1]).rms_norm(&weight.widened(), eps);
        if let Some(bias) = bias {
            output += bias.widened();
        }
        output.to_dtype(self.dtype())
    }

    #[track_caller]
    fn expect_per_column(&self, op: &str, name: &str, part: &Self) {
        self.expect_matching_floats(op, part);
        assert!(
            part.ndim() == 1 && self.shape().ends_with(part.shape()),
            "{op}: input {:?} does not fit {name} {:?}",
            self.shape(),
            part.shape()
        );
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

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let (x, weight) = (inputs[0], as_row(inputs[1]));
        let kernel = RowKernel::RmsNorm { eps: self.eps.into() };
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

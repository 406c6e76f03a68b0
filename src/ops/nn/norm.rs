//! Normalisation.

use super::by_rows::launch_rows;
use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Norm, RowKernel};
use crate::ops::autocast::precise_dtype;
use crate::tensor::Array;

impl Tensor {
    /// `x / sqrt(mean(x²) + eps) · weight` along the last axis, whose size `weight` has.
    #[track_caller]
    pub fn rms_norm(&self, weight: Option<&Self>, eps: f64) -> Self {
        self.normalized(Normalize { norm: Norm::Rms, eps }, &[("weight", weight, 1)])
    }

    /// `(x - mean) / sqrt(variance + eps) · weight + bias` along the last axis, whose size `weight`
    /// and `bias` have.
    #[track_caller]
    pub fn layer_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Self {
        let parts = [("weight", weight, 1), ("bias", bias, 0)];
        self.normalized(Normalize { norm: Norm::Layer, eps }, &parts)
    }

    /// Each of the `parts` has a name, and a number that stands in for it if it is missing.
    #[track_caller]
    fn normalized(&self, op: Normalize, parts: &[(&str, Option<&Self>, i64)]) -> Self {
        let (name, eps) = (op.name(), op.eps);
        self.expect_float(name);
        self.expect_axes(name, 1);
        check_value!(eps >= 0.0, "{name}: eps must not be negative, but is {eps}");
        let (mut inputs, width) = (vec![self.as_rows()], &self.shape()[self.ndim() - 1..]);
        for &(role, part, neutral) in parts {
            if let Some(part) = part {
                self.expect_per_column(name, role, part);
            }
            let neutral = || Self::constant(neutral.into(), self.dtype(), width, self.device());
            inputs.push(part.cloned().unwrap_or_else(neutral));
        }
        let wide = apply_fused(op, &Vec::from_iter(&inputs));
        wide.with_shape(self.shape()).to_dtype(precise_dtype(self.dtype()))
    }

    #[track_caller]
    fn expect_per_column(&self, op: &str, name: &str, part: &Self) {
        self.expect_mixable_floats(op, part);
        let (input, shape) = (self.shape(), part.shape());
        let fits = shape.len() == 1 && input.ends_with(shape);
        check_shape!(fits, "{op}: input {input:?} does not fit {name} {shape:?}");
    }
}

/// Of rows, a weight and, for a layer norm, a bias. The output is widened.
struct Normalize {
    norm: Norm,
    eps: f64,
}

impl Fused for Normalize {
    fn name(&self) -> &'static str {
        match self.norm {
            Norm::Rms => "rms_norm",
            Norm::Layer => "layer_norm",
        }
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let x = inputs[0].widened();
        let x = if self.norm == Norm::Layer { x.centred(&[1]) } else { x };
        let scaled = x.over_root_mean_square(&[1], self.eps) * &inputs[1];
        inputs[2..].iter().fold(scaled, |scaled, bias| scaled + bias)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (x, per_column) = (inputs[0], Vec::from_iter(inputs[1..].iter().copied().map(as_row)));
        let kernel = RowKernel::Norm { norm: self.norm, eps: self.eps.into() };
        let arguments = Vec::from_iter([x].into_iter().chain(&per_column));
        let [y, stats] = launch_rows(kernel, &arguments, [x.shape(), &[x.shape()[0], 2]])?;
        Some((y, vec![stats]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, weight, stats) = (inputs[0], as_row(inputs[1]), &residuals[0]);
        let (kernel, arguments) = (RowKernel::NormBackward(self.norm), [x, &weight, stats, grad]);
        let shape = [self.norm.parameters(), x.shape()[1]];
        let [of_x, of_parameters] = launch_rows(kernel, &arguments, [x.shape(), &shape])?;
        let of_each = (0..shape[0]).map(|parameter| of_parameters.slice(0, parameter, 1, 1));
        let gradients = [of_x].into_iter().chain(of_each).zip(inputs);
        Some(gradients.map(|(wide, own)| wide.reshape(own.shape()).cast(own.dtype())).collect())
    }
}

fn as_row(vector: &Array) -> Array {
    vector.reshape(&[1, vector.count()])
}

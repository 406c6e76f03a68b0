//! Matmul, bias and activation as one node of the tape. The planner makes them one kernel.

use smallvec::SmallVec;

use super::by_rows::{apply_by_rows, rows_of};
use crate::autograd::{Form, Fused, Residuals, Saved, Saves};
use crate::ir::{Dims, Expr, Func, Reducer};
use crate::ops::autocast::{autocast_dtype, autocasts, exempt};
use crate::ops::checks::expect_countable;
use crate::tensor::{Array, Site};
use crate::{Activation, Tensor};

/// With fewer multiply-adds, a dispatch that rounds an f32 weight costs more than it saves.
const MIN_WORK_TO_ROUND: usize = 1 << 27;

impl Tensor {
    /// `self · weightᵀ + bias` along the last axis, for a weight `[out, in]` and a bias `[out]`.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        self.affine(weight, bias, None)
    }

    /// [`Tensor::linear`] and then `activation`, in the same kernel.
    #[track_caller]
    pub fn linear_activation(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Activation,
    ) -> Self {
        self.affine(weight, bias, Some(activation))
    }

    #[track_caller]
    pub(crate) fn affine(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        activation: Option<Activation>,
    ) -> Self {
        let _site = Site::of("linear").enter();
        self.expect_mixable_floats("linear", weight);
        let (input, matrix) = (self.shape(), weight.shape());
        check_shape!(
            matrix.len() == 2 && input.last() == matrix.last(),
            "linear: input {input:?} does not fit weight {matrix:?}, which is [out, in]"
        );
        let outputs = &matrix[..1];
        if let Some(bias) = bias {
            self.expect_mixable_floats("linear", bias);
            let bias = bias.shape();
            check_shape!(bias == outputs, "linear: bias {bias:?} does not fit weight {matrix:?}");
        }
        let shape: Dims = input[..input.len() - 1].iter().chain(outputs).copied().collect();
        expect_countable("linear", &shape);
        let half = autocast_dtype([self]).map(|half| self.to_operand(half));
        let x = half.as_ref().unwrap_or(self);
        let _exempt = exempt(x.dtype());
        let inputs: SmallVec<[_; 3]> = [x, weight].into_iter().chain(bias).collect();
        apply_by_rows(Linear(activation), &inputs)
    }
}

/// The output has the dtype of the rows. Beside rows of halves, the weight and the bias may be f32.
pub(super) struct Linear(Option<Activation>);

impl Fused for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let (x, weight) = (&inputs[0], inputs[1].t());
        let product = if autocasts([x]) {
            x.matmul_unrounded(&weight, 1.0)
        } else {
            x.widened().matmul(&weight.widened())
        };
        let sum = inputs[2..].iter().fold(product, |product, bias| product + bias.widened());
        self.0.iter().fold(sum, |sum, activation| activation.forward(&sum)).to_dtype(x.dtype())
    }

    fn saves(&self, input: usize) -> Saves {
        match (self.0, input) {
            (Some(_), _) => Saves::INPUTS,
            (None, 0 | 1) => Saves::input(1 - input),
            (None, _) => Saves::NOTHING,
        }
    }

    /// The residuals are what the activation's derivative needs, and then the rounded weight.
    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (x, weight, dtype) = (inputs[0], inputs[1], inputs[0].dtype());
        let (outputs, columns) = (weight.shape()[0], x.padded_columns(&weight.t()));
        let padded = weight.edge_padded(0, columns);
        let round = || match is_transposed(&padded) {
            true => padded.t().cast(dtype).t(),
            false => padded.cast(dtype),
        };
        let rounded =
            rounds_weight(x, weight).then(|| weight.rounded_once(dtype, Some(columns), round));
        let mut argument = x.matmul_unrounded(&rounded.as_ref().unwrap_or(&padded).t());
        if let Some(&bias) = inputs.get(2) {
            // Not `edge_padded`, since a matmul's epilogue cannot gather.
            let padding =
                (columns > outputs).then(|| bias.scalar_like(0.0).expand(&[columns - outputs]));
            let padded = padding.map(|padding| Array::concatenate(&[bias, &padding], 0));
            let bias = padded.as_ref().unwrap_or(bias);
            [argument] = Array::map([&argument, bias], |[sum, bias]| [sum + bias.cast_like(sum)]);
        }
        let rounded = rounded.map(|rounded| rounded.slice(0, 0, outputs, 1));
        let finished = |wide: &Array| wide.cast(dtype).slice(1, 0, outputs, 1);
        let Some(activation) = self.0 else {
            return Some((finished(&argument), Residuals::from_iter(rounded)));
        };
        let func = match activation {
            Activation::Relu => Func::Relu,
            Activation::Gelu => Func::Gelu,
            Activation::Silu => Func::Silu,
            Activation::Tanh => Func::Tanh,
            Activation::Sigmoid => Func::Sigmoid,
        };
        let [output] = Array::map([&argument], |[x]| [x.apply(func).cast(dtype)]);
        let output = finished(&output);
        // ReLU's derivative follows from its output. The others need their argument.
        let kept =
            if activation == Activation::Relu { output.clone() } else { finished(&argument) };
        Some((output, [kept].into_iter().chain(rounded).collect()))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (x, weight, dtype) = (inputs[0], inputs[1], grad.dtype());
        let grad = self.before_activation(grad, residuals);
        let of_bias = inputs.get(2).map(|bias| {
            grad.widened().reduce(Reducer::Sum, &[0]).cast(bias.dtype()).reshape(bias.shape())
        });
        // In the weight's own order in memory, so that an optimizer streams through both.
        let of_weight = match is_transposed(weight) {
            true => x.t().matmul_unrounded(&grad).cast(weight.dtype()).t(),
            false => grad.t().matmul_unrounded(x).cast(weight.dtype()),
        };
        let rounded = residuals.get(usize::from(self.0.is_some()));
        let of_x = grad.matmul_unrounded(rounded.unwrap_or(weight)).cast(dtype);
        Some([of_x, of_weight].into_iter().chain(of_bias).collect())
    }

    fn form(&self, input: usize, grad: &Array, saved: &Saved) -> Option<Form> {
        // The planner finds that this is the backward pass's own.
        let grad = || self.before_activation(&rows_of(grad), saved.residuals());
        match input {
            0 => None,
            1 => Some(Form::product([&grad(), &rows_of(saved.input(0).whole_batch())])),
            _ => Form::broadcast(&grad(), saved.input_shape(input)),
        }
    }
}

impl Linear {
    pub const PLAIN: Self = Self(None);

    fn before_activation(&self, grad: &Array, residuals: &[Array]) -> Array {
        let [grad] = match self.0 {
            None => [grad.clone()],
            Some(activation) => Array::map([grad, &residuals[0]], |arguments| {
                let [grad, kept] = arguments.map(Expr::widened);
                let product = match activation {
                    Activation::Relu => grad.through_relu(kept),
                    Activation::Gelu => grad * kept.apply(Func::GeluDerivative),
                    Activation::Silu => grad * kept.apply(Func::SiluDerivative),
                    Activation::Tanh => grad.through_tanh(kept.apply(Func::Tanh)),
                    Activation::Sigmoid => grad.through_sigmoid(kept.apply(Func::Sigmoid)),
                };
                [product.cast_like(arguments[0])]
            }),
        };
        grad
    }
}

fn rounds_weight(x: &Array, weight: &Array) -> bool {
    x.dtype() != weight.dtype() && x.shape()[0].saturating_mul(weight.count()) >= MIN_WORK_TO_ROUND
}

fn is_transposed(weight: &Array) -> bool {
    matches!(weight.layout().strides[..], [1, across] if across > 1)
}

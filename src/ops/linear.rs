//! Matmul, bias and activation as one node of the tape. The planner makes them one kernel.

use smallvec::SmallVec;

use super::checks::expect_countable;
use crate::autograd::{Fused, Residuals, Saves, apply_fused};
use crate::ir::{Dims, Func, Reducer};
use crate::tensor::{Array, Site};
use crate::{Activation, Tensor};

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
        self.expect_matching_floats("linear", weight);
        let fits = weight.ndim() == 2 && self.shape().last() == weight.shape().last();
        assert!(
            fits,
            "linear: input {:?} does not fit weight {:?}, which is [out, in]",
            self.shape(),
            weight.shape()
        );
        let outputs = &weight.shape()[..1];
        if let Some(bias) = bias {
            self.expect_matching_floats("linear", bias);
            assert!(
                bias.shape() == outputs,
                "linear: bias {:?} does not fit weight {:?}",
                bias.shape(),
                weight.shape()
            );
        }
        let shape: Dims = self.shape()[..self.ndim() - 1].iter().chain(outputs).copied().collect();
        expect_countable("linear", &shape);
        let inputs: SmallVec<[_; 3]> =
            [&self.as_rows(), weight].into_iter().chain(bias).map(Self::widened).collect();
        let inputs: SmallVec<[_; 3]> = inputs.iter().collect();
        apply_fused(Linear(activation), &inputs).with_shape(&shape).to_dtype(self.dtype())
    }
}

struct Linear(Option<Activation>);

impl Fused for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let product = inputs[0].matmul(&inputs[1].t());
        let sum = inputs[2..].iter().fold(product, |product, bias| product + bias);
        self.0.iter().fold(sum, |sum, activation| activation.forward(&sum))
    }

    fn saves(&self, input: usize) -> Saves {
        match (self.0, input) {
            (Some(_), _) => Saves::INPUTS,
            (None, 0 | 1) => Saves::input(1 - input),
            (None, _) => Saves::NOTHING,
        }
    }

    fn forward(&self, inputs: &[&Array]) -> (Array, Residuals) {
        let mut argument = inputs[0].matmul(&inputs[1].t());
        if let Some(bias) = inputs.get(2) {
            [argument] = Array::map([&argument, bias], |[product, bias]| [product + bias]);
        }
        let Some(activation) = self.0 else { return (argument, Residuals::new()) };
        let func = match activation {
            Activation::Relu => Func::Relu,
            Activation::Gelu => Func::Gelu,
            Activation::Silu => Func::Silu,
        };
        let [output] = Array::map([&argument], |[x]| [x.apply(func)]);
        // ReLU's slope follows from its output. The others need their argument.
        let kept = if activation == Activation::Relu { output.clone() } else { argument };
        (output, vec![kept])
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Vec<Array> {
        let [grad] = match self.0 {
            None => [grad.clone()],
            Some(activation) => {
                Array::map([grad, &residuals[0]], |[grad, kept]| match activation {
                    Activation::Relu => {
                        [kept.with(Func::Le, kept.literal(0)).select(grad.literal(0), grad)]
                    }
                    Activation::Gelu => [grad * kept.apply(Func::GeluSlope)],
                    Activation::Silu => [grad * kept.apply(Func::SiluSlope)],
                })
            }
        };
        let of_bias =
            inputs.get(2).map(|bias| grad.reduce(Reducer::Sum, &[0]).reshape(bias.shape()));
        // In the weight's own order in memory, so that an optimizer streams through both.
        let of_weight = match inputs[1].layout().strides[..] {
            [1, across] if across > 1 => inputs[0].t().matmul(&grad).t(),
            _ => grad.t().matmul(inputs[0]),
        };
        [grad.matmul(inputs[1]), of_weight].into_iter().chain(of_bias).collect()
    }
}

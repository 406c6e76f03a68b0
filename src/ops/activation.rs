//! Activations, alone and gated.

use std::f64::consts::TAU;

use super::elementwise::{A, OUTPUT, Partial, elementwise};
use crate::Tensor;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Func, Kind};
use crate::tensor::Array;

/// An activation that a matmul can apply as it stores its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`]
    Relu,
    /// [`Tensor::gelu`]
    Gelu,
    /// [`Tensor::silu`]
    Silu,
}

impl Activation {
    /// Applies the activation to each element.
    #[track_caller]
    pub fn forward(self, x: &Tensor) -> Tensor {
        match self {
            Self::Relu => x.relu(),
            Self::Gelu => x.gelu(),
            Self::Silu => x.silu(),
        }
    }
}

impl crate::Module for Activation {
    fn visit(&self, _: &mut crate::Visitor) {}
}

impl Tensor {
    /// `max(x, 0)`. Its gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Self {
        self.expect_numbers("relu");
        elementwise(Func::Relu, [self], [Partial(OUTPUT, |g, v| v.output().le(0).where_(0, g))])
    }

    /// `1 / (1 + exp(-x))`.
    #[track_caller]
    pub fn sigmoid(&self) -> Self {
        self.real_function(
            Func::Sigmoid,
            Partial(OUTPUT, |g, v| g * v.output() * (1.0 - v.output())),
        )
    }

    /// `x · sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        const CURVATURE: Partial = Partial(A, |g, v| {
            let (x, gate) = (v.input(0), v.input(0).sigmoid());
            g * &gate * (1.0 - &gate) * (2.0 + x * (1.0 - 2.0 * gate))
        });
        self.real_function(
            Func::Silu,
            Partial(A, |g, v| g * v.input(0).real_function(Func::SiluSlope, CURVATURE)),
        )
    }

    /// `x · Φ(x)`, with Φ the normal distribution function itself, not its tanh approximation.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        const CURVATURE: Partial = Partial(A, |g, v| {
            let square = v.input(0).square();
            g * (-0.5 * &square).exp() * (2.0 - square) / TAU.sqrt()
        });
        self.real_function(
            Func::Gelu,
            Partial(A, |g, v| g * v.input(0).real_function(Func::GeluSlope, CURVATURE)),
        )
    }

    /// `silu(self) · up`, as one kernel in each direction.
    #[track_caller]
    pub fn swiglu(&self, up: &Self) -> Self {
        let [gate, up] = self.paired("swiglu", up, Kind::Float);
        apply_fused(SwiGlu, &[&gate, &up])
    }
}

struct SwiGlu;

impl Fused for SwiGlu {
    fn name(&self) -> &'static str {
        "swiglu"
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        inputs[0].silu() * &inputs[1]
    }

    fn forward(&self, inputs: &[&Array], _: bool) -> (Array, Residuals) {
        let [output] =
            Array::map([inputs[0], inputs[1]], |[gate, up]| [gate.apply(Func::Silu) * up]);
        (output, Residuals::new())
    }

    fn backward(&self, inputs: &[&Array], _: &[Array], grad: &Array) -> Vec<Array> {
        let gradients = Array::map([inputs[0], inputs[1], grad], |[gate, up, grad]| {
            [grad * up * gate.apply(Func::SiluSlope), grad * gate.apply(Func::Silu)]
        });
        gradients.into()
    }
}

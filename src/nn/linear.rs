//! Dense layers.

use crate::autograd::expose;
use crate::{Activation, Generator, Module, Param, Tensor};

/// `x · weightᵀ + bias` along the last axis, and optionally an activation, as one kernel.
#[derive(Debug, Module)]
pub struct Linear {
    /// `[outputs, inputs]`
    pub weight: Param,
    /// `[outputs]`
    pub bias: Option<Param>,
    activation: Option<Activation>,
}

impl Linear {
    /// A layer with a bias. All values start uniform within ±1/√`inputs`.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        let layer = Self::without_bias(inputs, outputs, rng);
        Self { bias: Some(uniform(&[outputs], inputs, rng)), ..layer }
    }

    /// A layer with a weight alone.
    #[track_caller]
    pub fn without_bias(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        Self { weight: uniform(&[outputs, inputs], inputs, rng), bias: None, activation: None }
    }

    /// Ends the layer with `activation`.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// From `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let bias = self.bias.as_ref().map(Param::value);
        expose(self, "output", x.affine(&self.weight.value(), bias.as_ref(), self.activation))
    }
}

#[track_caller]
fn uniform(shape: &[usize], inputs: usize, rng: &Generator) -> Param {
    let bound = if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() };
    Param::new((Tensor::rand(shape, rng) - 0.5) * (2.0 * bound))
}

/// The feed-forward block of Llama: `down(silu(gate(x)) · up(x))`, without biases.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct SwiGlu {
    /// From the width to the hidden size.
    pub gate: Linear,
    /// From the width to the hidden size.
    pub up: Linear,
    /// From the hidden size back to the width.
    pub down: Linear,
}

impl SwiGlu {
    /// A block whose inputs and outputs have the size `width`.
    #[track_caller]
    pub fn new(width: usize, hidden: usize, rng: &Generator) -> Self {
        Self {
            gate: Linear::without_bias(width, hidden, rng),
            up: Linear::without_bias(width, hidden, rng),
            down: Linear::without_bias(hidden, width, rng),
        }
    }

    /// From `[.., width]` to `[.., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let hidden = expose(self, "hidden", self.gate.forward(x).swiglu(&self.up.forward(x)));
        expose(self, "output", self.down.forward(&hidden))
    }
}

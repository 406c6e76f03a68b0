//! Dense layers.

use std::fmt;
use std::ops::Range;

use super::Weighted;
use super::init::default_uniform;
use super::lora::{Adaptable, AdapterSlot};
use super::weight_norm::sealed::{self, Weighted as _};
use crate::module::{expose, is_captured};
use crate::{Activation, Generator, Module, Param, Tensor, Visitor};

/// `x · weightᵀ + bias` along the last axis, and optionally an activation, as one kernel.
///
/// **A clone shares its weights**, so `vec![Linear::new(..); 4]` ties four layers. For separate ones, write
/// `Vec::from_iter((0..4).map(|_| Linear::new(..)))`.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`
    pub weight: Param,
    /// `[outputs]`
    pub bias: Option<Param>,
    activation: Option<Activation>,
    /// GPT-2 stores its weights as `[inputs, outputs]`.
    pub(super) is_transposed: bool,
    pub(super) adapter: AdapterSlot,
}

impl Linear {
    /// A layer with a bias. All values start uniform within ±1/√`inputs`.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        let layer = Self::without_bias(inputs, outputs, rng);
        Self { bias: Some(default_uniform(&[outputs], inputs, rng)), ..layer }
    }

    #[track_caller]
    pub(super) fn without_bias(inputs: usize, outputs: usize, rng: &Generator) -> Self {
        Self::from_parts(default_uniform(&[outputs, inputs], inputs, rng), None)
    }

    /// A layer with these parameters. To tie its weight, pass a clone of another's.
    pub fn from_parts(weight: Param, bias: Option<Param>) -> Self {
        let adapter = AdapterSlot::default();
        Self { weight, bias, activation: None, is_transposed: false, adapter }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { is_transposed: true, ..self }
    }

    /// Ends the layer with `activation`.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// From `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expose(self, "output", self.outputs(x, None))
    }

    /// As `[outputs, inputs]`, if the layer is only that and its bias, and nobody captures its output.
    pub(super) fn plain_weight(&self) -> Option<Tensor> {
        let is_plain = self.activation.is_none() && self.adapter.is_empty() && !is_captured(self);
        is_plain.then(|| self.oriented(&self.weight.value()))
    }

    fn oriented(&self, weight: &Tensor) -> Tensor {
        if self.is_transposed { weight.t() } else { weight.clone() }
    }

    /// Some of the outputs, or all.
    #[track_caller]
    pub(super) fn outputs(&self, x: &Tensor, wanted: Option<Range<usize>>) -> Tensor {
        self.given(x, &self.weight.value(), self.bias.as_ref().map(Param::value), wanted)
    }

    /// [`Self::outputs`], with this `weight` and this `bias` in place of its own.
    #[track_caller]
    pub(super) fn given(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<Tensor>,
        wanted: Option<Range<usize>>,
    ) -> Tensor {
        let part = |whole: Tensor| match &wanted {
            Some(wanted) => whole.narrow(0, wanted.start, wanted.len()),
            None => whole,
        };
        let (weight, bias) = (part(self.oriented(weight)), bias.map(part));
        let Some([low, up]) = self.adapter.factors(x) else {
            return x.affine(&weight, bias.as_ref(), self.activation);
        };
        let base = x.linear(&weight, bias.as_ref());
        let sum = (&base + low.linear(&part(up), None)).to_dtype(base.dtype());
        self.activation.iter().fold(sum, |sum, activation| activation.forward(&sum))
    }
}

impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor) {
        self.visit_as("weight", visitor);
        visitor.inner(&Adaptable(self));
    }
}

impl Weighted for Linear {}

impl sealed::Weighted for Linear {
    fn weight(&self) -> &Param {
        &self.weight
    }

    fn output_axis(&self) -> usize {
        self.is_transposed.into()
    }

    fn has_adapter(&self) -> bool {
        !self.adapter.is_empty()
    }

    #[track_caller]
    fn forward_with(&self, x: &Tensor, weight: &Tensor) -> Tensor {
        self.given(x, weight, self.bias.as_ref().map(Param::value), None)
    }

    fn visit_as(&self, name: &str, visitor: &mut Visitor) {
        visitor.field(name, &self.weight);
        visitor.field("bias", &self.bias);
        let activation = self.activation.map(|own| fmt::from_fn(move |f| write!(f, "{own:?}")));
        visitor.setting(Some(&self.weight), "activation", activation);
    }
}

/// The feed-forward block of Llama: `down(silu(gate(x)) · up(x))`, without biases.
#[derive(Clone, Debug, Module)]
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

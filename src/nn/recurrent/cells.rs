//! One step of a recurrent layer, for loops of your own.

use crate::ir::Cell;
use crate::module::expose;
use crate::nn::init::default_uniform;
use crate::ops::autocast::precise_dtype;
use crate::{Activation, DType, Generator, Module, Param, Tensor, Visitor};

pub(super) const PARAMETERS: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

/// In the order of [`PARAMETERS`].
#[track_caller]
pub(super) fn parameters(
    gates: usize,
    inputs: usize,
    hidden: usize,
    rng: &Generator,
) -> [Param; 4] {
    let rows = gates * hidden;
    [&[rows, inputs][..], &[rows, hidden], &[rows], &[rows]]
        .map(|shape| default_uniform(shape, hidden, rng))
}

/// One step of an [`Lstm`](super::Lstm).
#[derive(Clone, Debug, Module)]
pub struct LstmCell(Projections);

impl LstmCell {
    /// All values start uniform within ±1/√`hidden`.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, rng: &Generator) -> Self {
        Self(Projections(parameters(Cell::Lstm.gates(), inputs, hidden, rng)))
    }

    /// From `[.., inputs]` and the hidden and cell states `[.., hidden]`, which start at zeros unless given, to the next.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&(Tensor, Tensor)>) -> (Tensor, Tensor) {
        let (gates, state, dtype) =
            self.0.of("LstmCell", x, state.map(|(hidden, cell)| [hidden, cell]));
        let next = Cell::Lstm.step(gates.each_ref(), &state);
        (expose(self, "output", next[0].to_dtype(dtype)), next[1].to_dtype(dtype))
    }
}

/// One step of a [`Gru`](super::Gru).
#[derive(Clone, Debug, Module)]
pub struct GruCell(Projections);

impl GruCell {
    /// All values start uniform within ±1/√`hidden`.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, rng: &Generator) -> Self {
        Self(Projections(parameters(Cell::Gru.gates(), inputs, hidden, rng)))
    }

    /// From `[.., inputs]` and the state `[.., hidden]`, which starts at zeros unless given, to the next.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Tensor {
        let (gates, state, dtype) = self.0.of("GruCell", x, state.map(|hidden| [hidden]));
        expose(self, "output", Cell::Gru.step(gates.each_ref(), &state)[0].to_dtype(dtype))
    }
}

/// One step of Elman's network: an activation of the sum of two linear maps, of the input and of the state.
#[derive(Clone, Debug)]
pub struct RnnCell {
    projections: Projections,
    nonlinearity: Activation,
}

impl RnnCell {
    /// All values start uniform within ±1/√`hidden`.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, rng: &Generator) -> Self {
        Self {
            projections: Projections(parameters(1, inputs, hidden, rng)),
            nonlinearity: Activation::Tanh,
        }
    }

    /// Sets the activation: tanh by default.
    #[must_use]
    pub fn nonlinearity(self, nonlinearity: Activation) -> Self {
        Self { nonlinearity, ..self }
    }

    /// From `[.., inputs]` and the state `[.., hidden]`, which starts at zeros unless given, to the next.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Tensor {
        let ([from_input, from_hidden], _, dtype) =
            self.projections.of("RnnCell", x, state.map(|hidden| [hidden]));
        expose(
            self,
            "output",
            self.nonlinearity.forward(&(from_input + from_hidden)).to_dtype(dtype),
        )
    }
}

impl Module for RnnCell {
    fn visit(&self, visitor: &mut Visitor) {
        self.projections.visit(visitor);
        visitor.setting(
            Some(&self.projections.0[0]),
            "nonlinearity",
            Some(format!("{:?}", self.nonlinearity)),
        );
    }
}

#[derive(Clone, Debug)]
struct Projections([Param; 4]);

impl Projections {
    /// Those of the input and of the hidden state, and the state's parts, all widened; and the state's dtype.
    #[track_caller]
    fn of<const N: usize>(
        &self,
        layer: &str,
        x: &Tensor,
        state: Option<[&Tensor; N]>,
    ) -> ([Tensor; 2], Vec<Tensor>, DType) {
        let [weight_ih, weight_hh, bias_ih, bias_hh] = self.0.each_ref().map(Param::value);
        let (inputs, shape) = (weight_ih.size(1), x.shape());
        check_shape!(shape.ends_with(&[inputs]), "{layer}: input {shape:?} is not [.., {inputs}]");
        x.expect_mixable_floats(layer, &weight_ih);
        // Mixed precision keeps the states in f32, as it does those of the layers.
        let dtype = precise_dtype(x.dtype());
        let zeros =
            Tensor::zeros_as(x.shape_with(x.ndim() - 1, weight_hh.size(1)), dtype, x.device());
        let (state, mut wide) = (state.unwrap_or([&zeros; N]), Vec::new());
        for given in state {
            check_shape!(
                given.shape() == zeros.shape(),
                "{layer}: the state is {given:?}, but must be {zeros:?}"
            );
            given.expect_mixable_floats(layer, &zeros);
            wide.push(given.widened());
        }
        let gates = [
            x.linear(&weight_ih, Some(&bias_ih)).widened(),
            state[0].linear(&weight_hh, Some(&bias_hh)).widened(),
        ];
        (gates, wide, dtype)
    }
}

impl Module for Projections {
    fn visit(&self, visitor: &mut Visitor) {
        PARAMETERS.iter().zip(&self.0).for_each(|(name, param)| visitor.field(name, param));
    }
}

//! Recurrent layers.

use super::cells::{PARAMETERS, parameters};
use super::padding::Lengths;
use crate::ir::Cell;
use crate::module::expose;
use crate::nn::Dropout;
use crate::ops::autocast::precise_dtype;
use crate::tensor::warn_ignored;
use crate::{Generator, Module, Param, Tensor, Visitor};

/// The depth, directions and layout of an [`Lstm`] or a [`Gru`]. The defaults are PyTorch's: one layer,
/// one direction, and inputs `[positions, batch, features]`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct RnnOptions {
    layers: usize,
    directions: usize,
    is_batch_first: bool,
    dropout: f64,
}

impl Default for RnnOptions {
    fn default() -> Self {
        Self { layers: 1, directions: 1, is_batch_first: false, dropout: 0.0 }
    }
}

impl RnnOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many layers are stacked.
    pub fn num_layers(self, layers: usize) -> Self {
        Self { layers, ..self }
    }

    /// Sets whether each layer also reads backwards, which doubles its outputs.
    pub fn bidirectional(self, is_bidirectional: bool) -> Self {
        Self { directions: 1 + usize::from(is_bidirectional), ..self }
    }

    /// Sets whether inputs and outputs are `[batch, positions, features]`. States are not affected.
    pub fn batch_first(self, is_batch_first: bool) -> Self {
        Self { is_batch_first, ..self }
    }

    /// Sets the rate of dropout between layers.
    #[track_caller]
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout: crate::nn::dropout::checked_rate(dropout), ..self }
    }
}

/// Long short-term memory.
#[derive(Clone, Debug, Module)]
pub struct Lstm(Stack);

impl Lstm {
    /// All values start uniform within ±1/√`hidden`.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, options: &RnnOptions, rng: &Generator) -> Self {
        Self(Stack::new(Cell::Lstm, [inputs, hidden], options, rng))
    }

    /// `x` is `[positions, batch, features]`, unless [`RnnOptions::batch_first`] is set. Returns
    /// the last layer's outputs, and the final hidden and cell states. Each state is
    /// `[layers · directions, batch, hidden]`, and starts at zeros unless given. The batch axis may be
    /// left out of them all.
    #[track_caller]
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let state = state.map(|(hidden, cell)| [hidden, cell]);
        let (outputs, state) = self.0.run(x, None, state);
        (expose(self, "output", outputs), state.into())
    }

    /// [`forward`](Self::forward), for sequences that are padded after their integer `lengths [batch]`. It stands for
    /// PyTorch's packed sequences.
    ///
    /// The padding is never read, and its outputs are zeros. Each final state is that at its sequence's own end, from
    /// which the reverse direction starts. A length of 0, or one beyond the input, is a fault.
    #[track_caller]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor,
        lengths: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let (outputs, state) =
            self.0.run(x, Some(lengths), state.map(|(hidden, cell)| [hidden, cell]));
        (expose(self, "output", outputs), state.into())
    }
}

/// Gated recurrent units.
#[derive(Clone, Debug, Module)]
pub struct Gru(Stack);

impl Gru {
    /// All values start uniform within ±1/√`hidden`.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, options: &RnnOptions, rng: &Generator) -> Self {
        Self(Stack::new(Cell::Gru, [inputs, hidden], options, rng))
    }

    /// `x` is `[positions, batch, features]`, unless [`RnnOptions::batch_first`] is set. Returns
    /// the last layer's outputs, and the final state. That is `[layers · directions, batch, hidden]`, and
    /// starts at zeros unless given. The batch axis may be left out of both.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let state = state.map(|hidden| [hidden]);
        let (outputs, [state]) = self.0.run(x, None, state);
        (expose(self, "output", outputs), state)
    }

    /// [`forward`](Self::forward), for padded sequences as in [`Lstm::forward_with_lengths`].
    #[track_caller]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor,
        lengths: &Tensor,
        state: Option<&Tensor>,
    ) -> (Tensor, Tensor) {
        let (outputs, [state]) = self.0.run(x, Some(lengths), state.map(|hidden| [hidden]));
        (expose(self, "output", outputs), state)
    }
}

/// The parameters of each layer and direction, and the loops over them.
#[derive(Clone, Debug)]
struct Stack {
    cell: Cell,
    /// In the order of [`PARAMETERS`].
    cells: Vec<[Param; 4]>,
    options: RnnOptions,
    dropout: Dropout,
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor) {
        for (layer, cells) in self.cells.chunks(self.options.directions).enumerate() {
            for (cell, suffix) in cells.iter().zip(["", "_reverse"]) {
                for (name, param) in PARAMETERS.iter().zip(cell) {
                    visitor.field(format_args!("{name}_l{layer}{suffix}"), param);
                }
            }
        }
        visitor.field("dropout", &self.dropout);
    }
}

impl Stack {
    #[track_caller]
    fn new(
        cell: Cell,
        [inputs, hidden]: [usize; 2],
        options: &RnnOptions,
        rng: &Generator,
    ) -> Self {
        let (&RnnOptions { layers, directions, .. }, kind) = (options, cell.name());
        check_value!(layers > 0 && hidden > 0, "{kind}: has {layers} layers of size {hidden}");
        if layers == 1 && options.dropout > 0.0 {
            warn_ignored(kind, "dropout", "it acts between layers, and there is only one layer");
        }
        let below = |place: usize| if place < directions { inputs } else { directions * hidden };
        let cells = (0..layers * directions)
            .map(|place| parameters(cell.gates(), below(place), hidden, rng))
            .collect();
        Self { cell, cells, options: options.clone(), dropout: Dropout::new(options.dropout, rng) }
    }

    /// The hidden state is the first of `N`.
    #[track_caller]
    fn run<const N: usize>(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        start: Option<[&Tensor; N]>,
    ) -> (Tensor, [Tensor; N]) {
        let Self { cell, cells, options: RnnOptions { directions, is_batch_first, .. }, .. } = self;
        let kind = cell.name();
        let [inputs, hidden] = [0, 1].map(|weight| cells[0][weight].shape()[1]);
        let time = usize::from(*is_batch_first && x.ndim() == 3);
        let shape = x.shape();
        let fits = (2..=3).contains(&shape.len()) && shape.ends_with(&[inputs]) && shape[time] > 0;
        check_shape!(fits, "{kind}: input {shape:?} is not a sequence of {inputs} features");
        let x = x.movedim(time, 0);
        let state_shape = [&[cells.len()], &x.shape()[1..x.ndim() - 1], &[hidden]].concat();
        // Mixed precision keeps the states in f32, since they are sums over many steps.
        let precise = |state: &Tensor| state.to_dtype(precise_dtype(state.dtype()));
        let zeros = precise(&x.zeros_of(&state_shape));
        let start = start.unwrap_or([&zeros; N]).map(precise);
        if let Some(given) = start.iter().find(|given| !given.is_like(&zeros)) {
            mistake!(Shape, "{kind}: the state is {given:?}, but must be {zeros:?}");
        }
        let (batch, output_shape) =
            (state_shape[1..state_shape.len() - 1].iter().product(), x.shape().to_vec());
        let start = start.map(|all| all.reshape([cells.len(), batch, hidden]));
        let (mut x, mut ends) = (x.reshape([output_shape[0], batch, inputs]), Vec::new());
        #[allow(clippy::manual_map, reason = "a closure would hide the caller's line")]
        let lengths = match lengths {
            Some(lengths) => {
                Some(Lengths::new(kind, lengths, &x, &state_shape[1..state_shape.len() - 1]))
            }
            None => None,
        };
        for (layer, cells) in cells.chunks(*directions).enumerate() {
            if layer > 0 {
                x = self.dropout.forward(&x);
            }
            let mut outputs = Vec::new();
            for (direction, parameters) in cells.iter().enumerate() {
                let state = start.each_ref().map(|all| all.select(0, ends.len()));
                let (is_reversed, parameters) =
                    (direction == 1, &parameters.each_ref().map(Param::value));
                let (output, end) = match &lengths {
                    Some(lengths) => lengths.recurrence(&x, *cell, is_reversed, parameters, &state),
                    None => x.recurrence(*cell, is_reversed, parameters, &state, None),
                };
                outputs.push(output);
                ends.push(end);
            }
            x = Tensor::cat(&outputs, -1);
        }
        let stacked = |part: usize| {
            Tensor::stack(&Vec::from_iter(ends.iter().map(|end| &end[part])), 0)
                .reshape(&state_shape[..])
        };
        let x = if output_shape.len() == 2 { x.squeeze(1) } else { x };
        (x.movedim(0, time), std::array::from_fn(stacked))
    }
}

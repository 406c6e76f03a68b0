//! One layer and direction of an LSTM or a GRU, as one node of the tape.
//!
//! Its definition is the loop that a user would write, and takes about as many dispatches. But a step of that is
//! dozens of small ops, and the host takes longer to record them than a GPU to run them.

use super::by_rows::rows_of;
use super::linear::Linear;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Cell, Func, Kernel, Output, Recurrence};
use crate::ops::autocast::{exempt, product_dtype};
use crate::tensor::{Array, Site, precision};
use crate::{DType, Precision, Tensor};

impl Tensor {
    /// Runs `cell` along `[positions, batch, features]`, from a `state` whose parts are `[batch, hidden]`. The
    /// parameters are the two weights and the two biases, the input's first. Returns the hidden state at every
    /// position, and the last state.
    ///
    /// Where the bools `holds_cell [positions, batch, 1]` are true, an LSTM's cell state stays as it was. The hidden states
    /// there mean nothing.
    #[track_caller]
    pub(crate) fn recurrence(
        &self,
        cell: Cell,
        is_reversed: bool,
        parameters: &[Self; 4],
        state: &[Self],
        holds_cell: Option<&Self>,
    ) -> (Self, Vec<Self>) {
        parameters.iter().for_each(|parameter| self.expect_mixable_floats(cell.name(), parameter));
        let _site = Site::of(cell.name()).enter();
        let x = &self.to_operand(product_dtype(self));
        let (_exempt, positions) = (exempt(x.dtype()), self.shape()[0]);
        let inputs = Vec::from_iter(
            [x].into_iter()
                .chain(parameters)
                .chain(state)
                .chain(holds_cell.filter(|_| cell == Cell::Lstm)),
        );
        let recurrence = Recurrence { cell, positions, is_reversed, is_backward: false };
        let is_traced = inputs.iter().any(|input| input.is_traced());
        // The kernel holds all positions in one buffer of f32, and saves nothing for inference.
        let parts = if is_traced { Cell::SAVED } else { cell.gates() };
        let bytes = [positions, parts, DType::F32.size()]
            .into_iter()
            .fold(state[0].numel(), usize::saturating_mul);
        let all = if bytes <= self.device().max_bytes() {
            apply_fused(recurrence, &inputs)
        } else {
            recurrence.define(&Vec::from_iter(inputs.into_iter().cloned()))
        };
        let outputs = all.narrow(0, 0, positions);
        let hidden = outputs.select(0, if is_reversed { 0 } else { positions - 1 });
        let cell_state = (cell == Cell::Lstm).then(|| all.select(0, positions));
        (outputs, [hidden].into_iter().chain(cell_state).collect())
    }
}

impl Cell {
    /// The next state, from the projections of the input and of the hidden state.
    #[track_caller]
    pub(crate) fn step(
        self,
        [from_input, from_hidden]: [&Tensor; 2],
        state: &[Tensor],
    ) -> Vec<Tensor> {
        match self {
            Self::Lstm => {
                let [input, forget, candidate, output] = (from_input + from_hidden).chunk_exact(-1);
                let cell = forget.sigmoid() * &state[1] + input.sigmoid() * candidate.tanh();
                vec![output.sigmoid() * cell.tanh(), cell]
            }
            Self::Gru => {
                let [[reset_x, keep_x, new_x], [reset_h, keep_h, new_h]] =
                    [from_input, from_hidden].map(|gates| gates.chunk_exact(-1));
                let candidate = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh();
                vec![(keep_x + keep_h).sigmoid() * (&state[0] - &candidate) + candidate]
            }
        }
    }
}

/// Its output has the hidden state at each position, and then the last part of the last state.
impl Fused for Recurrence {
    fn name(&self) -> &'static str {
        self.cell.name()
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let ([x, weight_ih, weight_hh, bias_ih, bias_hh], rest) =
            inputs.split_first_chunk().expect("it has them");
        let (start, holds_cell) = rest.split_at(self.cell.states());
        // Each position's projected input is replaced by its output. The state stays wide, as the kernel's does.
        let mut sequence = x.linear(weight_ih, Some(bias_ih)).unbind(0);
        let mut state = Vec::from_iter(start.iter().map(Tensor::widened));
        let (dtype, mut hidden) = (start[0].dtype(), start[0].clone());
        for position in self.steps() {
            let from_hidden = hidden.linear(weight_hh, Some(bias_hh));
            let mut next =
                self.cell.step([&sequence[position].widened(), &from_hidden.widened()], &state);
            if let [holds_cell] = holds_cell {
                next[1] = holds_cell.select(0, position).where_(&state[1], &next[1]);
            }
            state = next;
            hidden = state[0].to_dtype(dtype);
            sequence[position] = hidden.clone();
        }
        sequence.extend(state.pop().map(|carry| carry.to_dtype(dtype)));
        Tensor::stack(&sequence, 0)
    }

    /// The residuals are the output, and what the kernel saves.
    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (&[x, weight_ih, weight_hh, bias_ih, bias_hh], rest) =
            inputs.split_first_chunk().expect("it has them");
        let (start, holds_cell) = rest.split_at(self.cell.states());
        let (positions, batch, hidden) = (self.positions, x.shape()[1], weight_hh.shape()[1]);
        let outputs =
            [[(positions + 1) * batch, hidden], [positions * batch, Cell::SAVED * hidden]]
                .map(|shape| Output::new(DType::F32, &shape));
        let (mut from_input, _) = Linear::PLAIN.forward(&[&rows_of(x), weight_ih, bias_ih])?;
        if let [holds_cell] = holds_cell {
            from_input = with_cell_held(&from_input, holds_cell);
        }
        let [from_input, bias, first_hidden, first_carry] =
            [&from_input, bias_hh, start[0], start[start.len() - 1]].map(dense_f32);
        let weight = weight_hh.cast(x.dtype()).t();
        let inputs = [&from_input, &weight, &bias, &first_hidden, &first_carry];
        let [states, saved] = Array::try_launch(kernel_of(*self, x), &inputs, outputs)?;
        let states = states.cast(start[0].dtype());
        Some((states.reshape(&[positions + 1, batch, hidden]), vec![states, saved]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (&[x, weight_ih, weight_hh, bias_ih, bias_hh], rest) =
            inputs.split_first_chunk().expect("it has them");
        let (start, _) = rest.split_at(self.cell.states());
        let [states, saved] = residuals else { unreachable!("it saves two arrays") };
        let (positions, batch, hidden) = (self.positions, x.shape()[1], weight_hh.shape()[1]);
        let outputs =
            [[positions * batch, Cell::GRADIENTS * hidden], [batch, hidden], [batch, hidden]];
        let [of_gates, of_projected, of_carry] = Array::try_launch(
            kernel_of(Self { is_backward: true, ..*self }, x),
            &[saved, &weight_hh.cast(x.dtype()), &dense_f32(&rows_of(grad))],
            outputs.map(|shape| Output::new(DType::F32, &shape)),
        )?;

        let of_gates = of_gates.cast(x.dtype());
        let gates =
            |first: usize, count: usize| of_gates.slice(1, first * hidden, count * hidden, 1);
        let (of_input, of_start) = match self.cell {
            Cell::Lstm => (of_gates.clone(), vec![of_projected, of_carry]),
            Cell::Gru => {
                let of_start = Array::map([&of_projected, &of_carry], |[a, b]| [a + b]);
                (Array::concatenate(&[&gates(0, 2), &gates(3, 1)], 1), of_start.into())
            }
        };
        let later =
            states.slice(0, usize::from(self.is_reversed) * batch, (positions - 1) * batch, 1);
        let before = if self.is_reversed { [&later, start[0]] } else { [start[0], &later] };
        let before = Array::concatenate(&before, 0).cast(x.dtype());
        let [of_x, of_weight_ih, of_bias_ih] = Linear::PLAIN
            .backward(&[&rows_of(x), weight_ih, bias_ih], &[], &of_input)?
            .try_into()
            .ok()?;
        let [_, of_weight_hh, of_bias_hh] = Linear::PLAIN
            .backward(&[&before, weight_hh, bias_hh], &[], &gates(0, self.cell.gates()))?
            .try_into()
            .ok()?;
        let of_start = of_start.iter().map(|grad| grad.cast(start[0].dtype()));
        Some(
            [of_x.reshape(x.shape()), of_weight_ih, of_weight_hh, of_bias_ih, of_bias_hh]
                .into_iter()
                .chain(of_start)
                .collect(),
        )
    }
}

/// Shuts the input gate and opens the forget gate of some rows. Both are then exact, and have derivatives of 0.
fn with_cell_held(gates: &Array, holds_cell: &Array) -> Array {
    const SATURATED: f64 = 1e30;
    let (rows, count) = (gates.shape()[0], Cell::Lstm.gates());
    let gate = Array::positions(count as i32, gates.device()).reshape(&[count, 1]);
    let by_gate = gates.reshape(&[rows, count, gates.shape()[1] / count]);
    let [held] =
        Array::map([&by_gate, &holds_cell.reshape(&[rows, 1, 1]), &gate], |[own, holds, gate]| {
            let own = own.widened();
            let forced =
                gate.is(Func::Eq, 0).select(own.literal(-SATURATED), own.literal(SATURATED));
            [(holds * gate.is(Func::Lt, 2)).select(forced, own)]
        });
    held.reshape(gates.shape())
}

/// The kernel holds its states in f32. For an input of halves, its matmuls may round them as the definition's do.
fn kernel_of(recurrence: Recurrence, x: &Array) -> Kernel {
    let may_round = x.dtype().is_half() && precision() == Precision::F32;
    Kernel::Recurrence {
        recurrence,
        precision: if may_round { Precision::Fast } else { precision() },
    }
}

fn dense_f32(array: &Array) -> Array {
    array.widened().contiguous()
}

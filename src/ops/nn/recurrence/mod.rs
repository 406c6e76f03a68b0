//! One layer and direction of an LSTM or a GRU, as one node of the tape.
//!
//! Its definition is the loop that a user would write, and takes about as many dispatches. But a step of that is
//! fifty small ops, and the host takes longer to record them than a GPU to run them.

mod cell;

use smallvec::SmallVec;

pub(crate) use self::cell::Cell;
use self::cell::State;
use super::by_rows::rows_of;
use super::linear::Linear;
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ops::autocast::{autocasts, exempt};
use crate::tensor::Array;
use crate::{DType, Tensor};

/// This many products repay transposing their weight in memory.
const MANY_STEPS: usize = 8;

impl Tensor {
    /// Runs `cell` along `[positions, batch, features]`, from a `state` whose parts are `[batch, hidden]`. The
    /// parameters are the two weights and the two biases, the input's first. Returns the hidden state at every
    /// position, and the last state.
    #[track_caller]
    pub(crate) fn recurrence(
        &self,
        cell: Cell,
        is_reversed: bool,
        parameters: &[Self; 4],
        state: &[Self],
    ) -> (Self, Vec<Self>) {
        parameters.iter().for_each(|parameter| self.expect_mixable_floats(cell.name(), parameter));
        let x = if autocasts([self]) { &self.to_operand(DType::F16) } else { self };
        let (_exempt, positions) = (exempt(x.dtype()), self.shape()[0]);
        let inputs = Vec::from_iter([x].into_iter().chain(parameters).chain(state));
        let is_traced = inputs.iter().any(|input| input.is_traced());
        let all = apply_fused(Recurrence { cell, is_reversed, is_traced }, &inputs);
        let outputs = all.narrow(0, 0, positions);
        let hidden = outputs.select(0, if is_reversed { 0 } else { positions - 1 });
        let others = (1..state.len()).map(|part| all.select(0, positions + part - 1));
        (outputs, [hidden].into_iter().chain(others).collect())
    }
}

/// Its output has the hidden state at each position, and then the rest of the last state.
struct Recurrence {
    cell: Cell,
    is_reversed: bool,
    /// A long sequence is flushed midway, which would store residuals that no backward pass will read.
    is_traced: bool,
}

impl Recurrence {
    /// The positions, in the order of the steps.
    fn steps(&self, count: usize) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        (0..count).map(move |step| if self.is_reversed { count - 1 - step } else { step })
    }
}

/// The `count` rows of a matrix that belong to one position.
fn at(rows: &Array, position: usize, count: usize) -> Array {
    rows.slice(0, position * count, count, 1)
}

impl Fused for Recurrence {
    fn name(&self) -> &'static str {
        self.cell.name()
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let ([x, weight_ih, weight_hh, bias_ih, bias_hh], start) =
            inputs.split_first_chunk().expect("it has them");
        // Each position's projected input is replaced by its output.
        let (mut sequence, mut state) =
            (x.linear(weight_ih, Some(bias_ih)).unbind(0), start.to_vec());
        for position in self.steps(sequence.len()) {
            let from_hidden = state[0].linear(weight_hh, Some(bias_hh));
            let next =
                self.cell.define([&sequence[position].widened(), &from_hidden.widened()], &state);
            state = next.iter().map(|part| part.to_dtype(start[0].dtype())).collect();
            sequence[position] = state[0].clone();
        }
        Tensor::stack(&[&sequence, &state[1..]].concat(), 0)
    }

    /// The residuals are the output, and for each step what the cell saves and the rest of the state after it.
    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let (&[x, weight_ih, weight_hh, bias_ih, bias_hh], start) =
            inputs.split_first_chunk().expect("it has them");
        let (positions, batch) = (x.shape()[0], x.shape()[1]);
        let (from_input, _) = Linear::PLAIN.forward(&[&rows_of(x), weight_ih, bias_ih])?;
        let (weight, mut residuals) = (weight_hh.cast(x.dtype()).t(), Residuals::new());
        let weight = if positions >= MANY_STEPS { weight.contiguous() } else { weight };
        let (mut state, mut outputs): (State, _) =
            (start.iter().copied().cloned().collect(), Vec::new());
        for position in self.steps(positions) {
            let sums = state[0].cast(x.dtype()).matmul_unrounded(&weight);
            let (next, saved) =
                self.cell.forward([&at(&from_input, position, batch), &sums, bias_hh], &state);
            if self.is_traced {
                residuals.extend(saved.into_iter().chain(next[1..].iter().cloned()));
            }
            outputs.push(next[0].clone());
            state = next;
        }
        if self.is_reversed {
            outputs.reverse();
        }
        let all = Array::concatenate(&Vec::from_iter(outputs.iter().chain(&state[1..])), 0);
        residuals.push(all.clone());
        Some((all.reshape(&[positions + state.len() - 1, batch, all.shape()[1]]), residuals))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (&[x, weight_ih, weight_hh, bias_ih, bias_hh], start) =
            inputs.split_first_chunk().expect("it has them");
        let (positions, batch, others) = (x.shape()[0], x.shape()[1], start.len() - 1);
        let ((all, by_step), grad) =
            (residuals.split_last().expect("it saves its output"), rows_of(grad));
        let by_step = Vec::from_iter(
            by_step.chunks(by_step.len() / positions).map(|own| own.split_at(own.len() - others)),
        );
        let order = Vec::from_iter(self.steps(positions));
        // Before the first step, and after each.
        let state = |steps: usize| match steps.checked_sub(1) {
            None => start.iter().copied().cloned().collect::<State>(),
            Some(step) => [at(all, order[step], batch)]
                .into_iter()
                .chain(by_step[step].1.iter().cloned())
                .collect(),
        };
        let joined = |gates: &[Array]| {
            let gates =
                SmallVec::<[_; 4]>::from_iter(gates.iter().map(|gate| gate.cast(x.dtype())));
            Array::concatenate(&SmallVec::<[_; 4]>::from_iter(&gates), 1)
        };
        let ends = [order[positions - 1]].into_iter().chain(positions..positions + others);
        let mut grads: State = ends.map(|position| at(&grad, position, batch).widened()).collect();
        let (weight, mut of_inputs, mut of_hiddens) =
            (weight_hh.cast(x.dtype()), Vec::new(), Vec::new());
        for step in (0..positions).rev() {
            let own = self.cell.backward(by_step[step].0, [&state(step), &state(step + 1)], &grads);
            let of_hidden = joined(&own.of_hidden);
            let from_above = step.checked_sub(1).map(|earlier| at(&grad, order[earlier], batch));
            let mut carried = own.of_state.into_iter();
            let terms = from_above.into_iter().chain(carried.next().flatten());
            let total = terms.fold(of_hidden.matmul_unrounded(&weight), |sum, term| {
                let [sum] = Array::map([&sum, &term], |[sum, term]| [sum + term.widened()]);
                sum
            });
            grads = [total].into_iter().chain(carried.flatten()).collect();
            of_inputs.extend((!own.of_input.is_empty()).then(|| joined(&own.of_input)));
            of_hiddens.push(of_hidden);
        }

        let by_position = |mut steps: Vec<Array>| {
            if !self.is_reversed {
                steps.reverse();
            }
            Array::concatenate(&Vec::from_iter(&steps), 0)
        };
        let of_hidden = by_position(of_hiddens);
        let of_input =
            if of_inputs.is_empty() { of_hidden.clone() } else { by_position(of_inputs) };
        let later = all.slice(0, usize::from(self.is_reversed) * batch, (positions - 1) * batch, 1);
        let before = if self.is_reversed { [&later, start[0]] } else { [start[0], &later] };
        let before = Array::concatenate(&before, 0).cast(x.dtype());
        let [of_x, of_weight_ih, of_bias_ih] = Linear::PLAIN
            .backward(&[&rows_of(x), weight_ih, bias_ih], &[], &of_input)?
            .try_into()
            .ok()?;
        let [_, of_weight_hh, of_bias_hh] = Linear::PLAIN
            .backward(&[&before, weight_hh, bias_hh], &[], &of_hidden)?
            .try_into()
            .ok()?;
        let of_start = grads.iter().map(|grad| grad.cast(start[0].dtype()));
        Some(
            [of_x.reshape(x.shape()), of_weight_ih, of_weight_hh, of_bias_ih, of_bias_hh]
                .into_iter()
                .chain(of_start)
                .collect(),
        )
    }
}

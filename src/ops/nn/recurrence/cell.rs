//! One step of an LSTM or a GRU, from the projections of its input and of its hidden state.

use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::ir::{Expr, Func};
use crate::tensor::Array;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Lstm,
    Gru,
}

/// The hidden state, and for an LSTM the cell's. Or the gradients of those.
pub(super) type State = SmallVec<[Array; 2]>;

/// What a step's backward pass gives.
pub(super) struct StepGradients {
    /// Of each gate of the two projections. The input's are left out where they are the hidden state's.
    pub of_input: SmallVec<[Array; 4]>,
    pub of_hidden: SmallVec<[Array; 4]>,
    /// Of the state before the step, but for what flows through its projection. `None` stands for zeros.
    pub of_state: SmallVec<[Option<Array>; 2]>,
}

fn gates_of<const GATES: usize>(projection: &Array) -> [Array; GATES] {
    let width = projection.shape()[1] / GATES;
    std::array::from_fn(|gate| projection.slice(1, gate * width, width, 1))
}

fn sigmoid(x: Expr) -> Expr {
    x.apply(Func::Sigmoid)
}

fn tanh(x: Expr) -> Expr {
    x.apply(Func::Tanh)
}

impl Cell {
    pub fn name(self) -> &'static str {
        if self == Self::Lstm { "Lstm" } else { "Gru" }
    }

    pub fn gates(self) -> usize {
        if self == Self::Lstm { 4 } else { 3 }
    }

    /// The step in plain ops.
    pub(super) fn define(
        self,
        [from_input, from_hidden]: [&Tensor; 2],
        state: &[Tensor],
    ) -> Vec<Tensor> {
        match self {
            Self::Lstm => {
                let [input, forget, candidate, output] = (from_input + from_hidden).chunk_exact(-1);
                let cell =
                    forget.sigmoid() * state[1].widened() + input.sigmoid() * candidate.tanh();
                vec![output.sigmoid() * cell.tanh(), cell]
            }
            Self::Gru => {
                let [[reset_x, keep_x, new_x], [reset_h, keep_h, new_h]] =
                    [from_input, from_hidden].map(|gates| gates.chunk_exact(-1));
                let candidate = (new_x + (reset_x + reset_h).sigmoid() * new_h).tanh();
                vec![(keep_x + keep_h).sigmoid() * (state[0].widened() - &candidate) + candidate]
            }
        }
    }

    /// The next state, and what the backward pass needs beside the states. `sums` are the hidden state's
    /// projection without its `bias`.
    pub(super) fn forward(
        self,
        [from_input, sums, bias]: [&Array; 3],
        state: &State,
    ) -> (State, State) {
        match self {
            Self::Lstm => {
                let [gates] = Array::map([sums, bias, from_input], |[sum, bias, from_input]| {
                    [sum + bias.widened() + from_input.widened()]
                });
                let [input, forget, candidate, output] = &gates_of(&gates);
                let next = Array::map(
                    [input, forget, candidate, output, &state[1]],
                    |[i, f, g, o, before]| {
                        let cell = sigmoid(f) * before.widened() + sigmoid(i) * tanh(g);
                        [sigmoid(o) * tanh(cell), cell].map(|own| own.cast_like(before))
                    },
                );
                (next.into(), smallvec![gates])
            }
            Self::Gru => {
                let [from_hidden] = Array::map([sums, bias], |[sum, bias]| [sum + bias.widened()]);
                let ([reset_x, keep_x, new_x], [reset_h, keep_h, new_h]) =
                    (&gates_of(from_input), &gates_of(&from_hidden));
                let [next] = Array::map(
                    [reset_x, keep_x, new_x, reset_h, keep_h, new_h, &state[0]],
                    |own| {
                        let [reset_x, keep_x, new_x, reset_h, keep_h, new_h, hidden] =
                            own.map(Expr::widened);
                        let candidate = tanh(new_x + sigmoid(reset_x + reset_h) * new_h);
                        [(sigmoid(keep_x + keep_h) * (hidden - candidate) + candidate)
                            .cast_like(own[6])]
                    },
                );
                (smallvec![next], smallvec![from_input.clone(), from_hidden])
            }
        }
    }

    /// `grads` are the widened gradients of the state `after` the step. Each takes two maps, which the planner
    /// joins if it can bind all their buffers.
    pub(super) fn backward(
        self,
        saved: &[Array],
        [before, after]: [&[Array]; 2],
        grads: &State,
    ) -> StepGradients {
        match self {
            Self::Lstm => {
                let [input, forget, candidate, output] = &gates_of(&saved[0]);
                let [of_output, of_cell] = Array::map(
                    [output, &after[1], &grads[0], &grads[1]],
                    |[o, cell, of_hidden, of_cell]| {
                        let (o, squashed) = (sigmoid(o), tanh(cell.widened()));
                        [
                            (of_hidden * squashed).through_sigmoid(o),
                            of_cell + (of_hidden * o).through_tanh(squashed),
                        ]
                    },
                );
                let [of_input, of_forget, of_candidate, carried] = Array::map(
                    [input, forget, candidate, &before[1], &of_cell],
                    |[i, f, g, before, grad]| {
                        let (i, f, g) = (sigmoid(i), sigmoid(f), tanh(g));
                        let of_forget = (grad * before.widened()).through_sigmoid(f);
                        [
                            (grad * g).through_sigmoid(i),
                            of_forget,
                            (grad * i).through_tanh(g),
                            grad * f,
                        ]
                    },
                );
                let of_gates = SmallVec::from_buf([of_input, of_forget, of_candidate, of_output]);
                StepGradients {
                    of_input: SmallVec::new(),
                    of_hidden: of_gates,
                    of_state: smallvec![None, Some(carried)],
                }
            }
            Self::Gru => {
                let ([reset_x, keep_x, new_x], [reset_h, keep_h, new_h]) =
                    (&gates_of(&saved[0]), &gates_of(&saved[1]));
                let [of_keep, of_new, carried] = Array::map(
                    [reset_x, keep_x, new_x, reset_h, keep_h, new_h, &before[0], &grads[0]],
                    |own| {
                        let [reset_x, keep_x, new_x, reset_h, keep_h, new_h, hidden, grad] =
                            own.map(Expr::widened);
                        let (candidate, keep) = (
                            tanh(new_x + sigmoid(reset_x + reset_h) * new_h),
                            sigmoid(keep_x + keep_h),
                        );
                        let of_candidate = grad * (keep.literal(1) - keep);
                        let of_keep = (grad * (hidden - candidate)).through_sigmoid(keep);
                        [of_keep, of_candidate.through_tanh(candidate), grad * keep]
                    },
                );
                let [of_reset, of_new_h] = Array::map(
                    [reset_x, reset_h, new_h, &of_new],
                    |[reset_x, reset_h, new_h, grad]| {
                        let reset = sigmoid(reset_x.widened() + reset_h);
                        [(grad * new_h).through_sigmoid(reset), grad * reset]
                    },
                );
                StepGradients {
                    of_input: smallvec![of_reset.clone(), of_keep.clone(), of_new],
                    of_hidden: smallvec![of_reset, of_keep, of_new_h],
                    of_state: smallvec![Some(carried)],
                }
            }
        }
    }
}

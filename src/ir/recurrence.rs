//! The loop over time of an LSTM or a GRU.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cell {
    Lstm,
    Gru,
}

impl Cell {
    /// The values that a step saves for each hidden unit. An LSTM's are its four gates, and a GRU's are its three
    /// and the hidden state's share of the third. Then comes the carry before the step.
    pub const SAVED: usize = 5;
    /// The gradients that a step has for each hidden unit: those of the hidden state's projection, and for a GRU
    /// then that of the input's third gate. The other gates have one gradient for both projections.
    pub const GRADIENTS: usize = 4;

    pub fn name(self) -> &'static str {
        if self == Self::Lstm { "Lstm" } else { "Gru" }
    }

    /// The parts of its state.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    pub fn gates(self) -> usize {
        if self == Self::Lstm { 4 } else { 3 }
    }
}

/// A step projects the hidden state by a matmul, and then each unit updates its carry: an LSTM's cell state, or a
/// GRU's hidden state. Each operand is a matrix with the batch's rows for one position after another. All are
/// dense f32 but the `weight`, which is the matmul's right operand.
///
/// Forward: `projected inputs, weight, bias, first hidden state, first carry` → `states, saved`. The states are the
/// hidden one at each position, and then the last carry.
///
/// Backward: `saved, weight, gradient of the states` → `gradients of the gates`, and those of the `first hidden
/// state` by its projection and of the `first carry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recurrence {
    pub cell: Cell,
    pub positions: usize,
    pub is_reversed: bool,
    pub is_backward: bool,
}

impl Recurrence {
    pub fn name(self) -> &'static str {
        match (self.cell, self.is_backward) {
            (Cell::Lstm, false) => "lstm",
            (Cell::Lstm, true) => "lstm_backward",
            (Cell::Gru, false) => "gru",
            (Cell::Gru, true) => "gru_backward",
        }
    }

    /// The positions, in the order in which this pass takes them.
    pub fn steps(self) -> impl Iterator<Item = usize> {
        let descends = self.is_reversed != self.is_backward;
        (0..self.positions).map(move |step| if descends { self.positions - 1 - step } else { step })
    }
}

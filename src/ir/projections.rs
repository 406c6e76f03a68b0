//! Linear layers that share their input, and the norm before them.

use super::{Norm, Scalar};

/// The inputs are rows `[rows, width]`; for a norm its parameters, each `[1, width]`; and the weights, each
/// `[outputs, width]`. The result is f32, and has the outputs of all the weights side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Projections {
    /// With its eps.
    pub norm: Option<(Norm, Scalar)>,
    pub weights: usize,
}

impl Projections {
    pub const MAX_WEIGHTS: usize = 3;

    /// The inputs before those of an epilogue.
    pub fn operands(&self) -> usize {
        1 + self.norm.map_or(0, |(norm, _)| norm.parameters()) + self.weights
    }

    /// The rows with the norm's parameters, and the weights.
    pub fn split<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], &'a [T]) {
        inputs[..self.operands()].split_at(self.operands() - self.weights)
    }
}

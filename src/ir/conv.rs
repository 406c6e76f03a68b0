//! Convolution, its transpose and its gradients.

use std::sync::Arc;

use super::Geometry;

/// A convolution relates an input, a weight and an output, and any two give the third. The operands
/// are neither padded nor unfolded, and have one dtype, which is the result's too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    /// For each spatial axis.
    pub geometry: Arc<[Geometry]>,
    /// Those of the two operands, and of the result.
    pub roles: [ConvRole; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ConvRole {
    /// `[batch, groups, in, sizes..]`
    Input,
    /// `[groups, out, in, taps..]`
    Weight,
    /// `[batch, groups, out, windows..]`
    Output,
}

impl Conv {
    pub fn name(&self) -> &'static str {
        match self.roles[2] {
            ConvRole::Output => "conv",
            ConvRole::Input => "conv_backward_input",
            ConvRole::Weight => "conv_backward_weight",
        }
    }
}

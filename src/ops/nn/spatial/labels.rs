//! Labels for the axes of a convolution's three arrays, as in an einsum.

use crate::ir::{Conv, ConvRole, Dims};
use crate::tensor::Array;

/// The labels of the axes before the spatial ones.
pub(super) const BATCH: usize = 0;
pub(super) const GROUP: usize = 1;
pub(super) const IN: usize = 2;
pub(super) const OUT: usize = 3;
/// Spatial axis `i` labels its windows `SPATIAL + 2i`, and its taps one more.
pub(super) const SPATIAL: usize = 4;

impl ConvRole {
    /// The three axes that come before its spatial ones.
    pub(super) fn leading(self) -> [usize; 3] {
        match self {
            Self::Input => [BATCH, GROUP, IN],
            Self::Weight => [GROUP, OUT, IN],
            Self::Output => [BATCH, GROUP, OUT],
        }
    }

    /// Its axis for a leading label, or for a label of windows.
    pub(super) fn axis_of(self, label: usize) -> Option<usize> {
        match label.checked_sub(SPATIAL) {
            None => self.leading().iter().position(|&own| own == label),
            Some(after) => (self != Self::Weight).then_some(3 + after / 2),
        }
    }

    /// A label for each axis. The input's are those of its windows.
    pub(super) fn labels(self, axes: usize) -> Dims {
        let windows = (0..axes).map(|axis| SPATIAL + 2 * axis).filter(|_| self != Self::Weight);
        let taps = (0..axes).map(|axis| SPATIAL + 2 * axis + 1).filter(|_| self != Self::Output);
        self.leading().into_iter().chain(windows).chain(taps).collect()
    }
}

impl Conv {
    pub(super) fn size_of(&self, label: usize, operands: [&Array; 2]) -> usize {
        let sizes =
            [0, 1].map(|side| Some(operands[side].shape()[self.roles[side].axis_of(label)?]));
        sizes[0].or(sizes[1]).expect("any two roles have every label")
    }
}

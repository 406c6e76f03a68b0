//! The primitive behind every convolution.
//!
//! A convolution relates three arrays, and any two give the third. So its gradients, its transpose
//! and all their derivatives are this one primitive, and it never saves the windows.

use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Conv, ConvRole, Dims, Geometry, Kernel, Output};
use crate::tensor::{Array, precision};

/// Labels for the axes of the three arrays, as in an einsum. These come before the spatial ones.
const BATCH: usize = 0;
const GROUP: usize = 1;
const IN: usize = 2;
const OUT: usize = 3;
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

    pub(super) fn size_along(self, axis: &Geometry) -> usize {
        match self {
            Self::Input => axis.size,
            Self::Weight => axis.taps,
            Self::Output => axis.windows,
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
        let size = |side: usize| Some(operands[side].shape()[self.roles[side].axis_of(label)?]);
        size(0).or(size(1)).expect("any two roles have every label")
    }

    fn result_shape(&self, operands: [&Array; 2]) -> Dims {
        let role = self.roles[2];
        let leading = role.leading().map(|label| self.size_of(label, operands));
        leading.into_iter().chain(self.geometry.iter().map(|axis| role.size_along(axis))).collect()
    }
}

impl Primitive for Conv {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let operands = [inputs[0], inputs[1]];
        let kernel = Kernel::Conv(self.clone(), precision());
        let output = Output::new(inputs[0].dtype(), &self.result_shape(operands));
        let is_empty = operands.iter().any(|operand| operand.count() == 0);
        match (!is_empty).then(|| Array::try_launch(kernel, inputs, [output])).flatten() {
            Some([result]) => result,
            None => self.by_im2col(operands),
        }
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1 - input)
    }

    /// An operand and the result trade roles.
    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let mut adjoint = self.clone();
        adjoint.roles.swap(input, 2);
        apply(adjoint, &saved.pair_with(input, grad))
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        apply(self.clone(), &saved.pair_with(input, tangent))
    }

    /// The examples join the axis that the batched operands and the result alone have.
    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let is_batched = [inputs[0].is_batched, inputs[1].is_batched, true];
        let suits =
            |&label: &usize| self.roles.map(|role| role.axis_of(label).is_some()) == is_batched;
        let label = [BATCH, GROUP, IN, OUT].into_iter().find(suits);
        let label = label.expect("a label for each pair of roles");
        let (mut operands, mut split) = (Vec::new(), [0; 2]);
        for (input, role) in inputs.iter().zip(self.roles) {
            operands.push(role.axis_of(label).map_or(input.value.clone(), |axis| {
                split = [input.value.shape()[0], input.value.shape()[axis + 1]];
                input.value.movedim(0, axis).flatten(axis, axis + 1)
            }));
        }
        let result = apply(self.clone(), &[&operands[0], &operands[1]]);
        let (axis, shape) =
            (self.roles[2].axis_of(label).expect("the result has the label"), result.shape());
        result.with_shape(&[&shape[..axis], &split, &shape[axis + 1..]].concat()).movedim(axis, 0)
    }
}

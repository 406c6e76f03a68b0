//! The primitive behind every convolution.
//!
//! A convolution relates three arrays, and any two give the third. So its gradients, its transpose
//! and all their derivatives are this one primitive, and it never saves the windows.

use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Conv, ConvRole, DType, Dims, Geometry, Kernel, Output, Program};
use crate::tensor::{Array, precision};

/// Labels for the axes of the three arrays, as in an einsum. Here, these come before the spatial ones.
const BATCH: usize = 0;
const GROUP: usize = 1;
const IN: usize = 2;
const OUT: usize = 3;
/// Spatial axis `i` labels its windows `SPATIAL + 2i`, and its taps one more.
pub(super) const SPATIAL: usize = 4;

/// Beyond this, as when a picture is made from one pixel, the definition's sum of windows is quicker.
const MAX_REDUNDANCY: f64 = 8.0;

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

    /// The order that moves its channels to the end, as a kernel for `result` has them.
    fn kernel_order(self, result: Self, axes: usize) -> Dims {
        let (before, after): (&[_], &[_]) = match (self, result) {
            (Self::Weight, Self::Input) => (&[0, 2], &[1]),
            (Self::Weight, _) => (&[0, 1], &[2]),
            _ => (&[0], &[1, 2]),
        };
        before.iter().copied().chain(3..3 + axes).chain(after.iter().copied()).collect()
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

    /// The result, if the back end has a kernel for it. An input or an output keeps its channels last in
    /// memory, for the next convolution. A weight is row-major, as the one that it will update.
    fn by_kernel(&self, operands: [&Array; 2], result_dtype: DType) -> Option<Array> {
        let dtype = operands[0].dtype();
        if operands.iter().any(|operand| operand.count() == 0)
            || !self.geometry.iter().all(Geometry::fits_i32)
            || self.redundancy() > MAX_REDUNDANCY
        {
            return None;
        }
        let epilogue = Program::result(dtype.register());
        let kernel = Kernel::Conv { conv: self.clone(), precision: precision(), epilogue };
        let orders = self.roles.map(|role| role.kernel_order(self.roles[2], self.geometry.len()));
        let permuted = [0, 1].map(|side| operands[side].permute(&orders[side]));
        let support = Array::support(&kernel, &permuted.each_ref())?;
        let multiple = support.width_multiple;
        // Of the last axis, and of a weight's second.
        let channel_axes = |role: ConvRole, rank: usize| {
            [rank - 1].into_iter().chain((role == ConvRole::Weight).then_some(1))
        };
        let inputs = [0, 1].map(|side| {
            let axes = channel_axes(self.roles[side], permuted[side].shape().len());
            let pad =
                |x: Array, axis| x.zero_padded(axis, x.shape()[axis].next_multiple_of(multiple));
            let padded = axes.fold(permuted[side].clone(), pad);
            if self.roles[side] == ConvRole::Weight && support.reorders_weight {
                padded
            } else {
                padded.aligned()
            }
        });
        let logical = self.result_shape(operands);
        let shape: Dims = orders[2].iter().map(|&axis| logical[axis]).collect();
        let (axes, mut padded) = (channel_axes(self.roles[2], shape.len()), shape.clone());
        axes.clone().for_each(|axis| padded[axis] = shape[axis].next_multiple_of(multiple));
        let counts = [inputs[0].count(), inputs[1].count(), padded.iter().product()];
        let most = operands[0].device().max_bytes() / dtype.size();
        if counts.into_iter().any(|count| count > most) {
            return None;
        }
        let output = Output::new(dtype.register(), &padded);
        let [sums] = Array::try_launch(kernel, &inputs.each_ref(), [output])?;
        let result = axes.fold(sums.cast(result_dtype), |x, axis| x.slice(axis, 0, shape[axis], 1));
        let result = result.unpermute(&orders[2]);
        Some(if self.roles[2] == ConvRole::Weight { result.contiguous() } else { result })
    }
}

impl Primitive for Conv {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let operands = [inputs[0], inputs[1]];
        self.by_kernel(operands, inputs[0].dtype()).unwrap_or_else(|| self.by_im2col(operands))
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

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        self.batched(self.clone(), inputs)
    }
}

/// A convolution of halves that gives its sums in f32, so that a bias can be added before they are rounded.
#[derive(Clone)]
pub(super) struct Unrounded {
    pub conv: Conv,
    pub half: DType,
}

impl Primitive for Unrounded {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let operands = [inputs[0], inputs[1]];
        let by_im2col = || self.conv.by_im2col(operands.map(Array::widened).each_ref());
        self.conv.by_kernel(operands, inputs[0].dtype().register()).unwrap_or_else(by_im2col)
    }

    fn saves(&self, input: usize) -> Saves {
        self.conv.saves(input)
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        self.conv.vjp(input, &grad.to_dtype(self.half), saved)
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        apply(self.clone(), &saved.pair_with(input, tangent))
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        self.conv.batched(self.clone(), inputs)
    }
}

impl Conv {
    /// By `op`, which is this convolution. The examples join the axis that the batched operands and the
    /// result alone have.
    fn batched(&self, op: impl Primitive, inputs: &[Mapped]) -> Tensor {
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
        let result = apply(op, &[&operands[0], &operands[1]]);
        let (axis, shape) =
            (self.roles[2].axis_of(label).expect("the result has the label"), result.shape());
        result.with_shape(&[&shape[..axis], &split, &shape[axis + 1..]].concat()).movedim(axis, 0)
    }
}

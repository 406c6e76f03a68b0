//! Windows that may overlap. The derivative of taking them is to add them up, and the reverse.

use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::Spacing;
use crate::ops::Integer;
use crate::ops::checks::expect_countable;
use crate::tensor::Array;

impl Tensor {
    /// A view of each whole window of `size` positions along `axis`, their starts `step` apart.
    /// `axis` then counts the windows, and a new last axis runs along each.
    #[track_caller]
    pub fn unfold(&self, axis: impl Integer, size: usize, step: usize) -> Self {
        let axis = self.existing_axis("unfold", axis);
        check_shape!(
            size <= self.shape()[axis] && step > 0,
            "unfold: windows of {size}, {step} apart, do not fit axis {axis} of shape {:?}",
            self.shape()
        );
        let count = (self.shape()[axis] - size) / step + 1;
        expect_countable("unfold", &[&self.shape_with(axis, count)[..], &[size]].concat());
        self.windows(axis, size, Spacing { step, dilation: 1 })
    }

    #[track_caller]
    pub(in crate::ops) fn windows(&self, axis: usize, taps: usize, spacing: Spacing) -> Self {
        apply(Unfold { axis, size: self.shape()[axis], taps, spacing, folds: false }, &[self])
    }

    /// The adjoint of [`Self::unfold`] on the last axis: windows `step` apart, added up where they overlap.
    #[track_caller]
    pub(in crate::ops) fn overlap_added(&self, step: usize) -> Self {
        let (axis, &[count, taps]) =
            (self.ndim() - 2, self.shape().last_chunk().expect("it has windows"));
        self.folded(axis, (count - 1) * step + taps, Spacing { step, dilation: 1 })
    }

    /// The adjoint of [`Self::windows`], for an axis of `size`.
    #[track_caller]
    pub(in crate::ops) fn folded(&self, axis: usize, size: usize, spacing: Spacing) -> Self {
        apply(Unfold { axis, size, taps: self.size(-1), spacing, folds: true }, &[self])
    }
}

#[derive(Clone, Copy)]
struct Unfold {
    axis: usize,
    size: usize,
    taps: usize,
    spacing: Spacing,
    /// Whether this is the adjoint, which adds the windows up.
    folds: bool,
}

impl Primitive for Unfold {
    fn name(&self) -> &'static str {
        if self.folds { "fold" } else { "unfold" }
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        match self.folds {
            true => inputs[0].fold(self.axis, self.spacing, self.size),
            false => inputs[0].view(inputs[0].layout().unfold(self.axis, self.taps, self.spacing)),
        }
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        apply(Self { folds: !self.folds, ..*self }, &[grad])
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        apply(*self, &[tangent])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(Self { axis: self.axis + 1, ..*self }, &[inputs[0].value])
    }
}

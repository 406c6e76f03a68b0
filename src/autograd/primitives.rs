//! The primitives that the engine itself needs. Their rules need only each other.

use super::{Mapped, OnComplex, Primitive, Saved, Tensor, apply};
use crate::ir::{Dims, Reducer};
use crate::tensor::Array;

impl Tensor {
    /// The sum of two broadcastable tensors of one dtype.
    #[track_caller]
    pub(crate) fn plus(&self, other: &Self) -> Self {
        apply(Add, &[self, other])
    }

    /// The result of an op that has nothing to do. Even that must drop history under `no_grad`.
    #[track_caller]
    pub(crate) fn unchanged(&self) -> Self {
        let drops_history = self.wrappers().any(|trace| trace.level.is_inactive());
        if drops_history { apply(Reshape(self.shape().into()), &[self]) } else { self.clone() }
    }

    /// The same elements under a shape of the same count.
    #[track_caller]
    pub(crate) fn with_shape(&self, shape: &[usize]) -> Self {
        if shape == self.shape() { self.unchanged() } else { apply(Reshape(shape.into()), &[self]) }
    }

    /// Broadcast to `shape`.
    #[track_caller]
    pub(crate) fn expanded(&self, shape: &[usize]) -> Self {
        if shape == self.shape() { self.unchanged() } else { apply(Expand(shape.into()), &[self]) }
    }

    /// Sums over the axes along which `shape` broadcasts to this tensor's.
    #[track_caller]
    pub(crate) fn summed_to(&self, shape: &[usize]) -> Self {
        if shape == self.shape() { self.unchanged() } else { apply(SumTo(shape.into()), &[self]) }
    }
}

/// `shape` with leading ones, up to `rank`.
fn raised(shape: &[usize], rank: usize) -> Dims {
    std::iter::repeat_n(1, rank - shape.len()).chain(shape.iter().copied()).collect()
}

struct Add;

impl Primitive for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let [sum] = Array::map([inputs[0], inputs[1]], |[a, b]| [a + b]);
        sum
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.clone()
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.clone()
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let aligned = Mapped::aligned(inputs);
        aligned[0].plus(&aligned[1])
    }
}

struct Reshape(Dims);

impl Primitive for Reshape {
    fn name(&self) -> &'static str {
        "reshape"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].reshape(&self.0)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.with_shape(saved.input_shape(0))
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.with_shape(&self.0)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        inputs[0].value.with_shape(&inputs[0].shape_for(&self.0))
    }
}

struct Expand(Dims);

impl Primitive for Expand {
    fn name(&self) -> &'static str {
        "expand"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].expand(&self.0)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, _: &Saved) -> Tensor {
        grad.clone()
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.clone()
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let x = &inputs[0];
        let example = raised(&x.value.shape()[1..], self.0.len());
        x.value.with_shape(&x.shape_for(&example)).expanded(&x.shape_for(&self.0))
    }
}

struct SumTo(Dims);

impl Primitive for SumTo {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let from = inputs[0].shape();
        let to = raised(&self.0, from.len());
        let axes: Dims = (0..from.len()).filter(|&axis| to[axis] != from[axis]).collect();
        inputs[0].reduce(Reducer::Sum, &axes).reshape(&self.0)
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        grad.expanded(saved.input_shape(0))
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        tangent.summed_to(&self.0)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let x = &inputs[0];
        let example = raised(&self.0, x.value.ndim() - 1);
        x.value.summed_to(&x.shape_for(&example)).with_shape(&x.shape_for(&self.0))
    }
}

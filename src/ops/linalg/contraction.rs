//! Products that sum over shared axes.

use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::Dims;
use crate::ops::Integers;
use crate::ops::autocast::{autocast, exempt, without_autocast};
use crate::ops::checks::expect_countable;
use crate::tensor::{Array, Labels, Site};

impl Tensor {
    /// Multiplies by `other`, and sums over the `contracted` axes. As in JAX, `contracted` and `batch`
    /// each pair a list of this tensor's axes with a list of `other`'s. The result has the batch
    /// axes, then this tensor's others, then `other`'s.
    ///
    /// An operand is copied only where strides cannot present it as a batch of matrices.
    #[track_caller]
    pub fn dot_general(
        &self,
        other: &Self,
        contracted: (impl Integers, impl Integers),
        batch: (impl Integers, impl Integers),
    ) -> Self {
        let lists = [[batch.0.list(), batch.1.list()], [contracted.0.list(), contracted.1.list()]];
        self.paired_product("dot_general", other, lists.each_ref().map(|[a, b]| [&a[..], &b[..]]))
    }

    /// [`Tensor::dot_general`] without batch axes.
    #[track_caller]
    pub fn tensordot(&self, other: &Self, contracted: (impl Integers, impl Integers)) -> Self {
        let (own, others) = (contracted.0.list(), contracted.1.list());
        self.paired_product("tensordot", other, [[&[], &[]], [&own, &others]])
    }

    /// The matrix of the products of each of this vector's values with each of `other`'s.
    #[track_caller]
    pub fn outer(&self, other: &Self) -> Self {
        self.expect_same_device("outer", other);
        let (a, b) = (self.shape(), other.shape());
        let are_vectors = a.len() == 1 && b.len() == 1;
        check_shape!(are_vectors, "outer: needs two vectors, not shapes {a:?} and {b:?}");
        self.unsqueeze(1) * other
    }

    #[track_caller]
    fn paired_product(
        &self,
        op: &'static str,
        other: &Self,
        [batch, contracted]: [[&[isize]; 2]; 2],
    ) -> Self {
        self.expect_same_device(op, other);
        let ([left, right], _exempt) = (autocast([self, other]), exempt(self.dtype()));
        left.expect_same_dtype(op, &right);
        let (own, others) = (self.shape(), other.shape());
        // This tensor's axes label themselves.
        let unpaired = own.len()..own.len() + others.len();
        let mut labels: Labels = [(0..own.len()).collect(), unpaired.collect(), Dims::new()];
        let mut paired = Dims::new();
        for [left, right] in [batch, contracted] {
            let mut fits = left.len() == right.len();
            for (&a, &b) in left.iter().zip(right) {
                let (a, b) = (self.axis(op, a), other.axis(op, b));
                fits &= own.get(a).is_some_and(|size| others.get(b) == Some(size))
                    && !paired.contains(&a)
                    && std::mem::replace(&mut labels[1][b], a) >= own.len();
                paired.push(a);
            }
            check_shape!(
                fits,
                "{op}: axes {left:?} of shape {own:?} do not pair with axes {right:?} of shape {others:?}"
            );
        }
        let free = labels[..2].concat().into_iter().filter(|label| !paired.contains(label));
        labels[2] = paired[..batch[0].len()].iter().copied().chain(free).collect();
        contract(op, [&left, &right], labels)
    }
}

/// The product of two tensors of one dtype, whose axes of one label have one size.
#[track_caller]
pub(super) fn contract(op: &'static str, operands: [&Tensor; 2], labels: Labels) -> Tensor {
    let _site = Site::of(op).enter();
    let axis = |side: usize, label: &usize| labels[side].iter().position(|own| own == label);
    let sizes = |side: usize| -> Dims {
        let size = |label| axis(side, label).map_or(1, |axis| operands[side].shape()[axis]);
        labels[2].iter().map(size).collect()
    };
    if labels[0].iter().any(|label| !labels[2].contains(label)) {
        operands[0].expect_float_or_complex(op);
        let shape: Dims = sizes(0).iter().zip(sizes(1)).map(|(&a, b)| a.max(b)).collect();
        expect_countable(op, &shape);
        if operands[0].dtype().is_complex() {
            let _precision = without_autocast();
            return operands[0]
                .bilinear(operands[1], |a, b| apply(Contract(labels.clone()), &[a, b]));
        }
        return apply(Contract(labels), &operands);
    }
    let [a, b] = [0, 1].map(|side| {
        let order = labels[2].iter().filter_map(|label| axis(side, label)).collect();
        operands[side].permuted(order).with_shape(&sizes(side))
    });
    a * b
}

struct Contract(Labels);

impl Primitive for Contract {
    fn name(&self) -> &'static str {
        "dot_general"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        Array::contract([inputs[0], inputs[1]], &self.0)
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1 - input)
    }

    /// An operand and the result trade places.
    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let mut labels = self.0.clone();
        labels.swap(input, 2);
        contract(self.name(), saved.pair_with(input, grad), labels)
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        contract(self.name(), saved.pair_with(input, tangent), self.0.clone())
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let mut labels = self.0.clone();
        let unused = labels.iter().flatten().max().map_or(0, |last| last + 1);
        let are_batched = [inputs[0].is_batched, inputs[1].is_batched, true];
        for (labels, is_batched) in labels.iter_mut().zip(are_batched) {
            labels.insert_many(0, is_batched.then_some(unused));
        }
        contract(self.name(), [inputs[0].value, inputs[1].value], labels)
    }
}

//! Matrix products.

use crate::autograd::{Form, Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, broadcast_shapes};
use crate::ops::autocast::{autocast, exempt, without_autocast};
use crate::ops::checks::expect_countable;
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

impl Tensor {
    /// The matrix product over the last two axes, with any earlier axes broadcast.
    ///
    /// A vector counts as a row on the left and as a column on the right, and that axis is then
    /// removed. Transposed and other views are read in place.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        let is_complex = self.dtype().is_complex();
        match is_complex {
            true => self.expect_same_dtype("matmul", other),
            false => self.expect_mixable_floats("matmul", other),
        }
        let (own, others) = (self.shape(), other.shape());
        let Some(shape) = product_shape(own, others) else {
            mistake!(Shape, "matmul: cannot multiply shapes {own:?} and {others:?}");
        };
        expect_countable("matmul", &shape);
        if is_complex {
            let (_site, _precision) = (Site::of("matmul").enter(), without_autocast());
            return self.bilinear(other, Self::matmul);
        }
        let ([left, right], _exempt) = (autocast([self, other]), exempt(self.dtype()));
        let right = if right.ndim() == 1 { right.unsqueeze(1) } else { right };
        let left = if left.ndim() == 1 { left.as_rows() } else { left };
        Matmul::Rounded.of(&left, &right).with_shape(&shape)
    }

    /// `scale` times the product of matrices, in f32, for a definition under mixed precision. As in a
    /// fused op's kernels, a half may meet f32, no sum is rounded, and the incoming gradient is that half.
    #[track_caller]
    pub(in crate::ops) fn matmul_unrounded(&self, other: &Self, scale: f64) -> Self {
        let half = if self.dtype().is_half() { self.dtype() } else { other.dtype() };
        Matmul::Unrounded { scale, half }.of(self, other)
    }
}

fn product_shape(left: &[usize], right: &[usize]) -> Option<Dims> {
    let (inner, left) = left.split_last()?;
    let (left_batch, rows) = left.split_at(left.len().saturating_sub(1));
    let (right_batch, right) = right.split_at(right.len().saturating_sub(2));
    let (right_inner, columns) = right.split_first()?;
    let mut shape = broadcast_shapes(left_batch, right_batch).filter(|_| inner == right_inner)?;
    shape.extend(rows.iter().chain(columns).copied());
    Some(shape)
}

/// Both inputs have at least two axes.
#[derive(Clone, Copy)]
enum Matmul {
    Rounded,
    Unrounded { scale: f64, half: DType },
}

impl Matmul {
    #[track_caller]
    fn of(self, left: &Tensor, right: &Tensor) -> Tensor {
        if left.ndim() == 2 || right.ndim() > 2 {
            return apply(self, &[left, right]);
        }
        // With one matrix on the right, a batch is just more rows.
        let shape = [&left.shape()[..left.ndim() - 1], &right.shape()[1..]].concat();
        apply(self, &[&left.as_rows(), right]).with_shape(&shape)
    }

    /// The same kind of product, for a rule. Its operands need mixed precision's conversions again.
    fn again(self, left: &Tensor, right: &Tensor) -> Tensor {
        match self {
            Self::Rounded => left.matmul(right),
            Self::Unrounded { .. } => self.of(left, right),
        }
    }
}

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        let Self::Unrounded { scale, .. } = *self else { return inputs[0].matmul(inputs[1]) };
        let sums = inputs[0].matmul_unrounded(inputs[1]);
        if scale == 1.0 {
            return sums;
        }
        let [scaled] = Array::map([&sums, &sums.scalar_like(scale)], |[sum, scale]| [sum * scale]);
        scaled
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1 - input)
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let grad =
            if let Self::Unrounded { half, .. } = *self { &grad.to_dtype(half) } else { grad };
        let other = &saved.input(1 - input).transpose(-1, -2);
        let ([left, right], own) =
            (if input == 0 { [grad, other] } else { [other, grad] }, saved.input_shape(input));
        let product = match along_broadcast_axes([left, right], own) {
            Some([left, right]) => self.again(&left, &right).with_shape(own),
            None => self.again(left, right),
        };
        product.to_dtype(saved.input_dtype(input))
    }

    fn form(
        &self,
        input: usize,
        (grad, _): (&Array, Option<&Form>),
        saved: &Saved,
    ) -> Option<Form> {
        let other = saved.input(1 - input).whole_batch();
        let is_plain = matches!(self, Self::Rounded) && grad.shape().len() == 2;
        is_plain.then(|| match input {
            0 => Form::product([&grad.t(), &other.t()]),
            _ => Form::product([other, grad]),
        })
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let [left, right] = saved.pair_with(input, tangent);
        self.again(left, right)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let aligned = Mapped::aligned(inputs);
        self.again(&aligned[0], &aligned[1])
    }
}

/// Operands whose product is theirs, summed to the shape `own`: the batch axes that `own` lacks have joined
/// the inner axis. `None` if the product before that sum is no larger than the copies that this may take.
fn along_broadcast_axes([left, right]: [&Tensor; 2], own: &[usize]) -> Option<[Tensor; 2]> {
    let product = product_shape(left.shape(), right.shape())?;
    let (rank, count) =
        (product.len() - 2, product.iter().fold(1, |all: usize, &size| all.saturating_mul(size)));
    if count == own.iter().product::<usize>() || count <= left.numel() + right.numel() {
        return None;
    }
    let raised = |shape: &[usize]| [&vec![1; product.len() - shape.len()], shape].concat();
    let own = raised(own);
    let (summed, kept): (Vec<_>, Vec<_>) = (0..rank).partition(|&axis| own[axis] != product[axis]);
    let joined = |x: &Tensor, [outer, inner]: [usize; 2]| {
        let x = x.with_shape(&raised(x.shape()));
        let order = kept.iter().chain(&[outer]).chain(&summed).chain(&[inner]).copied().collect();
        x.permuted(order).flatten(kept.len() + 1, -1)
    };
    Some([joined(left, [rank, rank + 1]), joined(right, [rank + 1, rank]).transpose(-1, -2)])
}

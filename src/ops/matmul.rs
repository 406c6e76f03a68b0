//! Matrix products.

use super::autocast::{autocast, exempt};
use super::checks::expect_countable;
use crate::Tensor;
use crate::autograd::{Mapped, Primitive, Saved, Saves, apply};
use crate::ir::{Dims, broadcast_shapes};
use crate::tensor::Array;

impl Tensor {
    /// The matrix product over the last two axes, with any earlier axes broadcast.
    ///
    /// A vector counts as a row on the left and as a column on the right, and that axis is then
    /// removed. Transposed and other views are read in place.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        self.expect_mixable_floats("matmul", other);
        let Some(shape) = product_shape(self.shape(), other.shape()) else {
            panic!("matmul: cannot multiply shapes {:?} and {:?}", self.shape(), other.shape());
        };
        expect_countable("matmul", &shape);
        let ([left, right], _exempt) = (autocast([self, other]), exempt(self.dtype()));
        let right = if right.ndim() == 1 { right.unsqueeze(1) } else { right };
        // With one matrix on the right, a batch is just more rows, and that matrix's gradient is
        // one product instead of a sum of many.
        let left = if left.ndim() == 1 || right.ndim() == 2 { left.as_rows() } else { left };
        apply(Matmul, &[&left, &right]).with_shape(&shape)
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
struct Matmul;

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].matmul(inputs[1])
    }

    fn saves(&self, input: usize) -> Saves {
        Saves::input(1 - input)
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let other = saved.input(1 - input).transpose(-1, -2);
        if input == 0 { grad.matmul(&other) } else { other.matmul(grad) }
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        let [left, right] = saved.pair_with(input, tangent);
        left.matmul(right)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let aligned = Mapped::aligned(inputs);
        aligned[0].matmul(&aligned[1])
    }
}

//! The cross product and the Kronecker product.

use crate::Tensor;
use crate::ir::Dims;
use crate::ops::Integer;
use crate::ops::checks::expect_countable;
use crate::ops::operand::broadcast;
use crate::tensor::Site;

/// The cross product of the vectors along `axis`, which has size 3. The other axes broadcast.
#[track_caller]
pub fn cross(a: &Tensor, b: &Tensor, axis: impl Integer) -> Tensor {
    const OP: &str = "cross";
    let _site = Site::of(OP).enter();
    a.expect_same_dtype(OP, b);
    a.expect_numbers(OP);
    let (axis, own, others) = (a.existing_axis(OP, axis), a.shape(), b.shape());
    let fits = own.len() == others.len() && own[axis] == 3 && others[axis] == 3;
    check_shape!(
        fits,
        "{OP}: shapes {own:?} and {others:?} must have one rank, and size 3 along axis {axis}"
    );
    broadcast(OP, own, others);
    let [u, v] = [a, b].map(|x| x.to_dtype(x.dtype().register()).unbind(axis));
    let parts = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| &u[i] * &v[j] - &u[j] * &v[i]);
    Tensor::stack(&parts, axis).to_dtype(a.dtype())
}

/// The Kronecker product: a copy of `b` for each element of `a`, times that element. As in PyTorch it is over all
/// axes, and the operand with fewer gets leading ones.
#[track_caller]
pub fn kron(a: &Tensor, b: &Tensor) -> Tensor {
    const OP: &str = "kron";
    let _site = Site::of(OP).enter();
    a.expect_same_device(OP, b);
    let rank = a.ndim().max(b.ndim());
    let [outer, inner] = [a, b].map(|x| [&vec![1; rank - x.ndim()], x.shape()].concat());
    let shape: Dims = outer.iter().zip(&inner).map(|(&a, &b)| a.saturating_mul(b)).collect();
    expect_countable(OP, &shape);
    let outer: Dims = outer.iter().flat_map(|&size| [size, 1]).collect();
    let inner: Dims = inner.iter().flat_map(|&size| [1, size]).collect();
    (a.with_shape(&outer) * b.with_shape(&inner)).with_shape(&shape)
}

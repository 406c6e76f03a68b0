"""Linear algebra, as in `torch.linalg`. The axes before the last two are a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._bound import primitive
from ._bound import tensor as ops
from ._bound.linalg import *  # noqa: F403
from ._bound.linalg import inv, svdvals, vector_norm
from ._bound.tensor import matmul as matmul
from ._exports import export_definitions
from ._ops._arguments import as_list, axis_of
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._types import Ints


def matrix_norm(A: Tensor, ord: float | str = "fro", dim: Sequence[int] = (-2, -1), keepdim: bool = False) -> Tensor:
    """A norm of the matrices in `dim`: "fro", "nuc", ±1, ±2 or ±∞."""
    matrices = A.movedim(dim, (-2, -1))
    norms = primitive.named_matrix_norm(matrices, ord) if isinstance(ord, str) else primitive.matrix_norm(matrices, ord)
    return norms[..., None, None].movedim((-2, -1), dim) if keepdim else norms


def norm(A: Tensor, ord: float | str | None = None, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """`vector_norm` over one axis, and `matrix_norm` over two. Without `ord`, the 2-norm over any axes."""
    if ord is None:
        return vector_norm(A, 2, dim, keepdim)
    axes = list(range(A.ndim)) if dim is None else [axis_of(A, axis) for axis in as_list(dim)]
    if len(axes) == 2:
        return matrix_norm(A, ord, axes, keepdim)
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError(f"norm: there is none of order {ord!r} over {len(axes)} axes")
    return vector_norm(A, ord, axes, keepdim)


def matrix_rank(A: Tensor, *, atol: float | Tensor | None = None, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values are over `atol`, and over `rtol` times the largest."""
    if atol is None and not isinstance(rtol, Tensor):
        return primitive.matrix_rank(A, rtol)
    values = svdvals(A)
    least, share = (own.unsqueeze(-1) if isinstance(own, Tensor) else own or 0 for own in (atol, rtol))
    return ((values > least) & (values > values[..., :1] * share)).sum(-1)


def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in the norm `p`, which is 2 by default."""
    if p not in (None, 2, -2):
        return matrix_norm(A, p) * matrix_norm(inv(A), p)
    values = svdvals(A)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The diagonal of each matrix."""
    return ops.diagonal(A, offset, dim1, dim2)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot product along `dim`, with `x` conjugated."""
    return (ops.conj(x) * y).sum(dim)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers of each value from 0 up to `N`, along a new last axis."""
    x = x if x.ndim else x.reshape(1)
    return x.unsqueeze(-1) ** ops.arange(x.size(-1) if N is None else N, device=x.device)


export_definitions(globals(), aliases=True)

"""Reading and writing by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from .. import _dtypes
from .._bound import methods, primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor
from ._arguments import axis_of
from .shape import ravel

if TYPE_CHECKING:
    from .._types import Operand


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    """`input` where `condition` holds, and otherwise `other`. With neither, the coordinates where it holds."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    return primitive.where(condition, input, other)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """`argwhere`, or a tuple of its columns. It waits for their length."""
    return ops.argwhere(input if input.ndim else ravel(input)).unbind(1) if as_tuple else ops.argwhere(input)


def take(input: Tensor, index: Tensor) -> Tensor:
    """The values at these row-major positions."""
    return primitive.index(ravel(input), [index])


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Writes `source` at these row-major positions, or adds it."""
    return primitive.index_put(ravel(input), [ravel(index)], ravel(source), accumulate).reshape(input.shape)


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Writes `values` at `input[indices]`, or adds them. Of several written to one place, the last is kept."""
    columns = (nonzero(own, as_tuple=True) if own.dtype is _dtypes.bool else [own] for own in indices)
    return primitive.index_put(input, [column for own in columns for column in own], values, accumulate)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None
) -> Tensor:
    """Writes the tensor `src`, or one `value`, where `gather` would read. The last for each place is kept."""
    return primitive.scatter(input, dim, index, value if src is None else src)  # type: ignore[arg-type]


def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combines `source` where `index_select` would read, as `scatter_reduce` does."""
    shape = [-1 if axis == axis_of(source, dim) else 1 for axis in range(source.ndim)]
    spread = methods.expand(index.reshape(shape), source.shape)
    return ops.scatter_reduce(input, dim, spread, source, reduce, include_self=include_self)


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """With `src` at one position of `dim`."""
    return primitive.slice_assign(input, [slice(None)] * axis_of(input, dim) + [index], src)


def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """With `src` in a slice of `dim`."""
    return primitive.slice_assign(input, [slice(None)] * axis_of(input, dim) + [slice(start, end, step)], src)


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """With `src` where `diagonal` would read."""
    positions = ops.arange(input.numel(), device=input.device).reshape(input.shape).diagonal(offset, dim1, dim2)
    if src.shape != positions.shape:
        raise ValueError(f"diagonal_scatter: shape {src.shape} is not that of the diagonal, {positions.shape}")
    return put(input, positions, src)


export_definitions(globals())

"""Reductions, searches and statistics."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

from .. import _dtypes
from .._bound import linalg, primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._results import Histogram, MinMax, ValuesIndices
from .._tensor import Tensor
from ._arguments import axis_of
from .shape import atleast_2d, ravel

if TYPE_CHECKING:
    from .._types import Ints


def _at(input: Tensor, dim: int, keepdim: bool, indices: Tensor) -> ValuesIndices:
    """The values at `indices`, which keep `dim`. Only those positions get a gradient."""
    found = ValuesIndices(ops.gather(input, dim, indices), indices)
    return found if keepdim else ValuesIndices(*(ops.clone(own.squeeze(dim)) for own in found))


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | ValuesIndices:
    """The greatest value; those along `dim`, with their positions; or `maximum` with a second tensor."""
    if isinstance(dim, Tensor):
        return ops.maximum(input, dim)
    return ops.amax(input, None, keepdim) if dim is None else _at(input, dim, keepdim, ops.argmax(input, dim, True))


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | ValuesIndices:
    """The least value; those along `dim`, with their positions; or `minimum` with a second tensor."""
    if isinstance(dim, Tensor):
        return ops.minimum(input, dim)
    return ops.amin(input, None, keepdim) if dim is None else _at(input, dim, keepdim, ops.argmin(input, dim, True))


def _middle(median: Callable[..., Tensor], input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None:
        return median(input, None, keepdim)
    middle = median(input.detach(), dim, True)
    return _at(input, dim, keepdim, ((input == middle) | (input.isnan() & middle.isnan())).argmax(dim, True))


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, and the lower of two. Along `dim`, it comes with its position."""
    return _middle(primitive.median, input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> ValuesIndices: ...
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the values that are not NaN."""
    return _middle(primitive.nanmedian, input, dim, keepdim)


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinMax:
    """`amin` and `amax`."""
    return MinMax(ops.amin(input, dim, keepdim), ops.amax(input, dim, keepdim))


def var_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
    return ops.var(input, dim, unbiased, keepdim, correction=correction), ops.mean(input, dim, keepdim)


def std_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
    return ops.std(input, dim, unbiased, keepdim, correction=correction), ops.mean(input, dim, keepdim)


def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """How many values are other than zero."""
    return ops.ne(input, 0).sum(dim)


def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The sum of the values that are not NaN."""
    return ops.masked_fill(input, ops.isnan(input), 0).sum(dim, keepdim)


def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The mean of the values that are not NaN."""
    return nansum(input, dim, keepdim) / (~ops.isnan(input)).sum(dim, keepdim)


def norm(input: Tensor, p: float | str | None = "fro", dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The `p`-norm over `dim`, taken as one vector. "fro" is 2, and "nuc" the sum of a matrix's singular values."""
    if p == "nuc":
        from ..linalg import matrix_norm

        return matrix_norm(input, p, (-2, -1) if dim is None else dim, keepdim)  # type: ignore[arg-type]
    return linalg.vector_norm(input, 2 if p in ("fro", None) else p, dim, keepdim)  # type: ignore[arg-type]


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of `input - other`."""
    return linalg.vector_norm(ops.sub(input, other), p)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales down each position of `dim` whose `p`-norm is over `maxnorm`."""
    norms = linalg.vector_norm(input, p, [axis for axis in range(input.ndim) if axis != axis_of(input, dim)], True)
    is_over = norms > maxnorm
    return input * primitive.where(is_over, maxnorm / primitive.where(is_over, norms, 1), 1)


def _trapezoids(y: Tensor, x: Tensor | None, dx: float, dim: int) -> Tensor:
    """Their areas, along the last axis."""
    if x is not None and x.ndim > 1:
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape).movedim(dim, -1)
    heights = y.movedim(dim, -1)
    return (heights[..., 1:] + heights[..., :-1]) * (dx if x is None else x[..., 1:] - x[..., :-1]) / 2


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    """The integral of `y` by the trapezoid rule, at the points `x` or at points `dx` apart."""
    return _trapezoids(y, x, dx, dim).sum(-1)


def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1.0, dim: int = -1) -> Tensor:
    """`trapezoid` up to each point after the first."""
    return _trapezoids(y, x, dx, dim).cumsum(-1).movedim(-1, dim)


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance of each two rows. Each column may count `fweights` times, and have the importance `aweights`."""
    if fweights is None and aweights is None:
        return primitive.cov(input, correction)
    rows, importance = atleast_2d(input * 1.0), 1 if aweights is None else aweights
    weights = ops.mul(1 if fweights is None else fweights, importance).to(rows.dtype)
    total = weights.sum()
    deviations = rows - (rows * weights).sum(1, keepdim=True) / total
    freedom = (total - correction * (weights * importance).sum() / total).clamp_min(0)
    return ops.matmul(deviations * weights, deviations.mH).squeeze() / freedom


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 occurs, or the sum of its `weights`. It waits for the greatest."""
    size = builtins.max(minlength, operator.index(ops.amax(input)) + 1 if input.numel() else 0)
    if weights is None:
        return primitive.bincount(input, size)
    weights = weights if weights.dtype.is_floating_point else weights.to(_dtypes.float32)
    return ops.index_add(weights.new_zeros(size), 0, ravel(input), ravel(weights))


def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The counts between the edges `bins`, or in so many equal bins of `range`. Without either it reads the range."""
    if not isinstance(bins, Tensor):
        low, high = range or ([own.item() for own in aminmax(input)] if input.numel() else (0, 1))
        if not math.isfinite(high - low):
            raise ValueError(f"histogram: the range from {low} to {high} is not finite")
        margin = 0.5 if low == high else 0
        dtype = input.dtype if input.dtype.is_floating_point else None
        edges = ops.linspace(low - margin, high + margin, bins + 1, dtype=dtype, device=input.device)
    else:
        edges = bins
    counts = primitive.histogram(input, edges, weight)
    return Histogram(counts / counts.sum() / edges.diff() if density else counts, edges)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """For each of `input`, how many of the sorted last axis are less, or on the `right` not greater."""
    if side not in (None, "left", "right") or right and side == "left":
        raise ValueError(f"searchsorted: side must be 'left' or 'right', and agree with `right`, but is {side!r}")
    if sorter is not None:
        sorted_sequence = ops.gather(sorted_sequence, -1, sorter)
    if isinstance(input, int | float):
        input = ops.full((), input, dtype=ops.mul(sorted_sequence, input).dtype, device=sorted_sequence.device)
    places = primitive.searchsorted(sorted_sequence, input, right or side == "right")
    return places.to(_dtypes.int32) if out_int32 else places


def bucketize(input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """`searchsorted`, with its arguments the other way round."""
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _requested(found: tuple[Tensor, Tensor, Tensor], inverse: bool, counts: bool) -> Any:
    wanted = tuple(own for own, is_wanted in zip(found, (True, inverse, counts), strict=True) if is_wanted)
    return wanted if len(wanted) > 1 else wanted[0]


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values in order; on request also where each of `input` went, and their counts. It waits."""
    return _requested(primitive.unique(input, False, dim), return_inverse, return_counts)


def unique_consecutive(input: Tensor, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """One value of each run of equal ones, as `unique` gives them. It waits."""
    return _requested(primitive.unique(input, True, None), return_inverse, return_counts)


export_definitions(globals())

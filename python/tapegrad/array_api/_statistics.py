"""The standard's reductions and scans."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import tapegrad as tg

from .._exports import export_definitions
from .._ops._arguments import as_list
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Ints


def max(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.amax(x, axis, keepdims)


def min(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.amin(x, axis, keepdims)


def mean(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.mean(x, axis, keepdims)


def all(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.all(x, axis, keepdims)


def any(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.any(x, axis, keepdims)


def argmax(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.argmax(x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.argmin(x, axis, keepdims)


def sum(x: Tensor, /, *, axis: Ints | None = None, dtype: tg.dtype | None = None, keepdims: bool = False) -> Tensor:
    return tg.sum(x, axis, keepdims, dtype=dtype)


def prod(x: Tensor, /, *, axis: Ints | None = None, dtype: tg.dtype | None = None, keepdims: bool = False) -> Tensor:
    return tg.prod(x, axis, keepdims, dtype=dtype)


def count_nonzero(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return tg.sum(x != 0, axis, keepdims)


def var(x: Tensor, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    count = math.prod(x.shape if axis is None else map(x.size, as_list(axis)))
    return tg.var(x, axis, keepdim=keepdims, correction=0) * (
        count / (count - correction) if count > correction else math.nan
    )


def std(x: Tensor, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    return var(x, axis=axis, correction=correction, keepdims=keepdims).sqrt()


def _scan(scan: Any, start: int, x: Tensor, axis: int | None, dtype: tg.dtype | None, include_initial: bool) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ValueError(f"a running total needs an axis for shape {x.shape}")
    totals: Tensor = scan(x, axis or 0, dtype=dtype)
    return (
        tg.cat([tg.full_like(totals.sum(axis or 0, True), start, dtype=totals.dtype), totals], axis or 0)
        if include_initial
        else totals
    )


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: tg.dtype | None = None, include_initial: bool = False
) -> Tensor:
    return _scan(tg.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: tg.dtype | None = None, include_initial: bool = False
) -> Tensor:
    return _scan(tg.cumprod, 1, x, axis, dtype, include_initial)


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    return tg.diff(x, n, axis, prepend, append)


export_definitions(globals())

"""The standard's functions that make arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tapegrad as tg

from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import DeviceLike, Ints, Number


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: tg.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    return tg.arange(start, stop if (stop - start) * step > 0 else start, step, dtype=dtype, device=device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: tg.dtype | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    return tg.clone(tg.linspace(start, stop, num + (not endpoint), dtype=dtype, device=device)[:num])


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: tg.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    return tg.ones(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device).tril(k).triu(k)


def zeros(shape: Ints, *, dtype: tg.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    return tg.zeros(shape, dtype=dtype, device=device)


def ones(shape: Ints, *, dtype: tg.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    return tg.ones(shape, dtype=dtype, device=device)


def empty(shape: Ints, *, dtype: tg.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    return tg.empty(shape, dtype=dtype, device=device)


def full(shape: Ints, fill_value: Number, *, dtype: tg.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    return tg.full(shape, fill_value, dtype=dtype, device=device)


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> list[Tensor]:
    return list(tg.meshgrid(arrays, indexing=indexing))


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    return tg.tril(x, k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    return tg.triu(x, k)


zeros_like, ones_like, empty_like, full_like = tg.zeros_like, tg.ones_like, tg.empty_like, tg.full_like

export_definitions(globals(), aliases=True)

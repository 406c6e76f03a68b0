"""New tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _devices, _dtypes
from .._bound import primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._generators import Generator
    from .._types import DeviceLike, Ints, Operand


def empty(
    *size: Ints, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """`zeros`, which take no memory until it is needed."""
    return ops.zeros(*size, dtype=dtype, device=device, requires_grad=requires_grad)


def empty_like(
    input: Tensor, *, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """`zeros_like`, which take no memory until it is needed."""
    return ops.zeros_like(input, dtype=dtype, device=device, requires_grad=requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: _dtypes.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    if dtype is not None and _dtypes.kind(dtype) < 2:
        return logspace(start, end, steps, base, dtype=_dtypes.float64, device="cpu").to(_devices.chosen(device), dtype)
    return ops.pow(float(base), ops.linspace(start, end, steps, dtype=dtype, device=device))


def randint(
    low: int = 0,
    high: Ints | None = None,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: _dtypes.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Integers from `low` up to `high`, which is left out. `randint(high, size)` starts at 0."""
    if size is None and isinstance(high, tuple | list):
        high, size = None, high
    if size is None:
        raise TypeError("randint: needs a size, as in randint(10, (3,))")
    low, high = (0, low) if high is None else (low, high)
    return primitive.randint(low, high, size, dtype, device, generator)  # type: ignore[arg-type]


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    dtype: _dtypes.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normal values: of the shape `size`, or that to which the tensors among `mean` and `std` broadcast.

    No gradient passes through them. `mean + std * randn_like(mean)` has one.
    """
    if size is None:
        noise = ops.randn_like(ops.add(mean, std), generator=generator)
    else:
        noise = ops.randn(size, generator=generator, dtype=dtype, device=device)
    return ops.clone((noise * std + mean).detach())


def tril_indices(
    row: int, col: int, offset: int = 0, *, dtype: _dtypes.dtype = _dtypes.int64, device: DeviceLike | None = None
) -> Tensor:
    """The rows and the columns of what `tril` keeps, as `[2, count]`."""
    return ops.ones(row, col, device=device).tril(offset).argwhere().t().to(dtype)


def triu_indices(
    row: int, col: int, offset: int = 0, *, dtype: _dtypes.dtype = _dtypes.int64, device: DeviceLike | None = None
) -> Tensor:
    """The rows and the columns of what `triu` keeps, as `[2, count]`."""
    return ops.ones(row, col, device=device).triu(offset).argwhere().t().to(dtype)


export_definitions(globals())

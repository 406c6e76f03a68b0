"""What PyTorch offers only as methods of a tensor."""

from __future__ import annotations

import builtins
import math
from typing import TYPE_CHECKING

from .. import _arrays, _dtypes
from .._bound import methods, primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._generators import Generator
    from .._types import DeviceLike, Ints, Operand


def view(input: Tensor, *shape: Ints) -> Tensor:
    """`reshape`, which takes any tensor."""
    return ops.reshape(input, *shape)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return ops.reshape(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return ops.reshape(input, other.shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return methods.expand(input, other.shape)


def sum_to_size(input: Tensor, *size: Ints) -> Tensor:
    """Sums over the axes along which a tensor of the shape `size` would broadcast to this one."""
    shape = ops.zeros(*size, device=input.device).shape
    # It refuses a shape that does not broadcast.
    methods.expand(ops.zeros(shape, device=input.device), input.shape)
    if shape == input.shape:
        return input
    padded = (1,) * (input.ndim - len(shape)) + shape
    return ops.sum(input, [axis for axis, own in enumerate(padded) if own == 1], keepdim=True).reshape(shape)


def where(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """These values where `condition` holds, and otherwise `other`."""
    return primitive.where(condition, input, other)


def polygamma(input: Tensor, n: builtins.int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return ops.polygamma(n, input)


def new_zeros(
    input: Tensor, *size: Ints, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Zeros, by default in this tensor's dtype and on its device."""
    return ops.zeros(*size, dtype=dtype or input.dtype, device=device or input.device)


def new_empty(
    input: Tensor, *size: Ints, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None
) -> Tensor:
    """`new_zeros`."""
    return new_zeros(input, *size, dtype=dtype, device=device)


def new_ones(
    input: Tensor, *size: Ints, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Ones, by default in this tensor's dtype and on its device."""
    return ops.ones(*size, dtype=dtype or input.dtype, device=device or input.device)


def new_full(
    input: Tensor,
    size: Ints,
    fill_value: Operand,
    *,
    dtype: _dtypes.dtype | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """`fill_value` everywhere, by default in this tensor's dtype and on its device."""
    return ops.full(size, fill_value, dtype=dtype or input.dtype, device=device or input.device)


def new_tensor(
    input: Tensor, data: object, *, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None
) -> Tensor:
    """These values, by default in this tensor's dtype and on its device."""
    return _arrays.tensor(data, dtype=dtype or input.dtype, device=device or input.device)


def fill_diagonal_(input: Tensor, fill_value: Operand) -> Tensor:
    """Sets a matrix's diagonal."""
    if input.ndim != 2:
        raise ValueError(f"fill_diagonal_: needs a matrix, not shape {input.shape}")
    return input.masked_fill_(
        ops.eye(input.size(0), input.size(1), dtype=_dtypes.bool, device=input.device), fill_value
    )


def copy_(input: Tensor, src: Tensor, non_blocking: builtins.bool = False) -> Tensor:
    """Takes the values of `src`, converted and broadcast."""
    input[...] = src
    return input


def zero_(input: Tensor) -> Tensor:
    """Sets every value to zero."""
    return input._assign(ops.zeros_like(input))


def uniform_(
    input: Tensor, low: builtins.float = 0.0, to: builtins.float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Draws each value anew, uniformly from `low` up to `to`."""
    if not low <= to:
        raise ValueError(f"uniform_: {low} is above {to}")
    return input._assign(ops.rand_like(input, generator=generator) * (to - low) + low)


def normal_(
    input: Tensor, mean: builtins.float = 0.0, std: builtins.float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Draws each value anew, from a normal distribution."""
    if not std >= 0:
        raise ValueError(f"normal_: std must not be negative, but is {std}")
    return input._assign(ops.randn_like(input, generator=generator) * std + mean)


def log_normal_(
    input: Tensor, mean: builtins.float = 1.0, std: builtins.float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Draws each value anew, as the exponential of a normal one."""
    return input._assign(normal_(ops.zeros_like(input), mean, std, generator=generator).exp())


def exponential_(input: Tensor, lambd: builtins.float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Draws each value anew, from the exponential distribution of the rate `lambd`."""
    if not lambd > 0:
        raise ValueError(f"exponential_: lambd must be positive, but is {lambd}")
    return input._assign((-ops.rand_like(input, generator=generator)).log1p() / -lambd)


def cauchy_(
    input: Tensor, median: builtins.float = 0.0, sigma: builtins.float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Draws each value anew, from a Cauchy distribution."""
    return input._assign(((ops.rand_like(input, generator=generator) - 0.5) * math.pi).tan() * sigma + median)


def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Makes each value 1 with probability `p`, and otherwise 0."""
    return copy_(input, ops.full_like(input, p, dtype=_dtypes.float32).bernoulli(generator=generator))


def cpu(input: Tensor) -> Tensor:
    """`to("cpu")`."""
    return input.to("cpu")


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """In the dtype of `other`, and on its device."""
    return input.to(other)


def bool(input: Tensor) -> Tensor:
    """As bools."""
    return input.to(_dtypes.bool)


def byte(input: Tensor) -> Tensor:
    """As uint8."""
    return input.to(_dtypes.uint8)


def int(input: Tensor) -> Tensor:
    """As int32."""
    return input.to(_dtypes.int32)


def long(input: Tensor) -> Tensor:
    """As int64."""
    return input.to(_dtypes.int64)


def half(input: Tensor) -> Tensor:
    """As float16."""
    return input.to(_dtypes.float16)


def bfloat16(input: Tensor) -> Tensor:
    """As bfloat16."""
    return input.to(_dtypes.bfloat16)


def float(input: Tensor) -> Tensor:
    """As float32."""
    return input.to(_dtypes.float32)


def double(input: Tensor) -> Tensor:
    """As float64, which only the CPU has."""
    return input.to(_dtypes.float64)


def cfloat(input: Tensor) -> Tensor:
    """As complex64."""
    return input.to(_dtypes.complex64)


def cdouble(input: Tensor) -> Tensor:
    """As complex128, which only the CPU has."""
    return input.to(_dtypes.complex128)


export_definitions(globals())

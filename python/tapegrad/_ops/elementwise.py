"""Ops on each value, or on operands that broadcast."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .. import _dtypes
from .._bound import primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Operand


def result_type(tensor1: Operand, tensor2: Operand) -> _dtypes.dtype:
    """The dtype of an op on these two operands."""
    return ops.mul(tensor1, tensor2).dtype


def promote_types(type1: _dtypes.dtype, type2: _dtypes.dtype) -> _dtypes.dtype:
    """The dtype of an op on tensors of these two."""
    return result_type(ops.zeros(1, dtype=type1, device="cpu"), ops.zeros(1, dtype=type2, device="cpu"))


def is_tensor(obj: object) -> bool:
    """Whether it is one of tapegrad's tensors."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether it holds real floats."""
    return input.dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    """Whether it holds complex numbers."""
    return input.dtype.is_complex


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the values are equal. It waits for the device."""
    return input.shape == other.shape and bool(ops.eq(input, other).all())


def positive(input: Tensor) -> Tensor:
    """`+input`."""
    return ops.clone(input)


def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`."""
    return ops.div(input, other)


def rsub(input: Tensor, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`other - alpha * input`."""
    return ops.sub(other, input, alpha=alpha)


def clip(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """NumPy's name for `clamp`."""
    return ops.clamp(input, min, max)


def fill(input: Tensor, value: Operand) -> Tensor:
    """`value` in the shape and dtype of `input`."""
    return ops.full_like(input, value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return ops.add(input, ops.div(tensor1, tensor2), alpha=value)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return ops.add(input, ops.mul(tensor1, tensor2), alpha=value)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    return ops.add(input, ops.sub(end, input) * weight)


def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return ops.mul(input, math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return ops.mul(input, 180 / math.pi)


def exp2(input: Operand) -> Tensor:
    """2 to the power of `input`."""
    return ops.pow(2.0, input)


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    return ops.mul(input, exp2(other.to(result_type(input, 1.0)) if not other.dtype.is_floating_point else other))


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`logaddexp` to base 2."""
    return ops.logaddexp(ops.mul(input, math.log(2)), ops.mul(other, math.log(2))) / math.log(2)


def frac(input: Tensor) -> Tensor:
    """What `trunc` drops."""
    return ops.sub(input, ops.trunc(input))


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input² + other²), without overflow."""
    dtype = result_type(input, other)
    wide = promote_types(dtype, _dtypes.float32)
    return ops.complex(input.to(wide), other.to(wide)).abs().to(dtype if dtype.is_floating_point else wide)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 below zero, `values` at zero, and 1 above."""
    return primitive.where(ops.eq(input, 0), values, ops.gt(input, 0))


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair, which is NaN only if both are."""
    return primitive.where(ops.isnan(other) | ops.ge(input, other), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair, which is NaN only if both are."""
    return primitive.where(ops.isnan(other) | ops.le(input, other), input, other)


def isposinf(input: Tensor) -> Tensor:
    """Whether each value is ∞."""
    return ops.isinf(input) & (input > 0)


def isneginf(input: Tensor) -> Tensor:
    """Whether each value is −∞."""
    return ops.isinf(input) & (input < 0)


def isreal(input: Tensor) -> Tensor:
    """Whether each value has no imaginary part."""
    return ops.imag(input) == 0 if input.dtype.is_complex else ops.ones_like(input, dtype=_dtypes.bool)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension `p`."""
    if p < 1:
        raise ValueError(f"mvlgamma: p must be at least 1, but is {p}")
    return ops.stack([ops.lgamma(ops.sub(input, j / 2)) for j in range(p)]).sum(0) + p * (p - 1) / 4 * math.log(math.pi)


export_definitions(globals())

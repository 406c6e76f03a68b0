"""The standard's elementwise functions. Most are tapegrad's own, whose arguments it takes by position."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import tapegrad as tg

from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Operand


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return tg.clone(x) if min is None and max is None else tg.clamp(x, min, max).to(x.dtype)


def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    zeros = tg.zeros_like(tg.mul(x1, x2))
    return tg.hypot(zeros + x1, zeros + x2)


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """By way of the host, so it waits, and has no derivative."""
    like = tg.mul(x1, x2)
    first, second = (tg.asarray(own, dtype=like.dtype, device="cpu").numpy() for own in (x1, x2))
    return tg.asarray(np.nextafter(first, second), device=like.device)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    return tg.bitwise_and(x1, x2)


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    return tg.bitwise_or(x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    return tg.bitwise_xor(x1, x2)


abs, acos, acosh, add, asin, asinh, atan = tg.abs, tg.acos, tg.acosh, tg.add, tg.asin, tg.asinh, tg.atan
atan2, atanh, bitwise_and, bitwise_left_shift = tg.atan2, tg.atanh, tg.bitwise_and, tg.bitwise_left_shift
bitwise_or, bitwise_right_shift, bitwise_xor, ceil = tg.bitwise_or, tg.bitwise_right_shift, tg.bitwise_xor, tg.ceil
conj, copysign, cos, cosh, exp, expm1, floor = tg.conj, tg.copysign, tg.cos, tg.cosh, tg.exp, tg.expm1, tg.floor
floor_divide, imag, isfinite, isinf, isnan, log = tg.floor_divide, tg.imag, tg.isfinite, tg.isinf, tg.isnan, tg.log
log1p, log2, log10, logaddexp, logical_not = tg.log1p, tg.log2, tg.log10, tg.logaddexp, tg.logical_not
maximum, minimum, positive, pow, real = tg.maximum, tg.minimum, tg.positive, tg.pow, tg.real
reciprocal, remainder, round, signbit, sin, sinh = tg.reciprocal, tg.remainder, tg.round, tg.signbit, tg.sin, tg.sinh
square, sqrt, tan, tanh, trunc, where = tg.square, tg.sqrt, tg.tan, tg.tanh, tg.trunc, tg.where
bitwise_invert, divide, equal, greater, greater_equal, less = tg.bitwise_not, tg.div, tg.eq, tg.gt, tg.ge, tg.lt
less_equal, multiply, negative, not_equal, sign, subtract = tg.le, tg.mul, tg.neg, tg.ne, tg.sgn, tg.sub

export_definitions(globals(), aliases=True)

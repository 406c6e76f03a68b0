"""Starting values, as in `torch.nn.init`. Each function changes its tensor in place, and returns it."""

from __future__ import annotations

import math
from typing import TypeVar

from .._bound import primitive
from .._bound import tensor as ops
from .._contexts import no_grad
from .._exports import export_definitions
from .._generators import Generator
from .._tensor import Tensor

Target = TypeVar("Target", bound=Tensor)


def _set(tensor: Target, values: Tensor) -> Target:
    with no_grad():
        return tensor._assign(values)


def constant_(tensor: Target, val: float) -> Target:
    return _set(tensor, ops.full_like(tensor, val))


def zeros_(tensor: Target) -> Target:
    return constant_(tensor, 0)


def ones_(tensor: Target) -> Target:
    return constant_(tensor, 1)


def eye_(tensor: Target) -> Target:
    return _set(tensor, ops.eye(tensor.size(0), tensor.size(1), dtype=tensor.dtype, device=tensor.device))


def uniform_(tensor: Target, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> Target:
    return _set(tensor, ops.zeros_like(tensor).uniform_(a, b, generator=generator))


def normal_(tensor: Target, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None) -> Target:
    return _set(tensor, ops.zeros_like(tensor).normal_(mean, std, generator=generator))


def trunc_normal_(
    tensor: Target,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Target:
    """Normal values that lie from `a` to `b`."""
    return _set(tensor, primitive.trunc_normal(tensor, mean, std, a, b, generator))


def orthogonal_(tensor: Target, gain: float = 1.0, generator: Generator | None = None) -> Target:
    return _set(tensor, primitive.orthogonal(tensor, gain, generator))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """What keeps the variance of values through a layer. `param` is the slope of a "leaky_relu"."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 3 / 4}
    if nonlinearity not in (*gains, "linear", "sigmoid") and not nonlinearity.startswith("conv"):
        raise ValueError(f"calculate_gain: there is none for {nonlinearity!r}")
    return gains.get(nonlinearity, 1.0)


def _fan(tensor: Tensor, mode: str) -> int:
    if tensor.ndim < 2 or mode not in ("fan_in", "fan_out"):
        raise ValueError(f"a fan is 'fan_in' or 'fan_out', and needs two axes, not {mode!r} of shape {tensor.shape}")
    return max(tensor.shape[mode == "fan_in"] * math.prod(tensor.shape[2:]), 1)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (_fan(tensor, "fan_in") + _fan(tensor, "fan_out")))


def xavier_normal_(tensor: Target, gain: float = 1.0, generator: Generator | None = None) -> Target:
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def xavier_uniform_(tensor: Target, gain: float = 1.0, generator: Generator | None = None) -> Target:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Target,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Target:
    return normal_(tensor, 0.0, calculate_gain(nonlinearity, a) / math.sqrt(_fan(tensor, mode)), generator)


def kaiming_uniform_(
    tensor: Target,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Target:
    bound = calculate_gain(nonlinearity, a) * math.sqrt(3 / _fan(tensor, mode))
    return uniform_(tensor, -bound, bound, generator)


export_definitions(globals())

"""Helpers for training and for layers, as in `torch.nn.utils`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._bound import linalg, primitive
from .._bound import tensor as ops
from .._contexts import no_grad
from .._gradients import Gradients
from .._ops._arguments import axis_of
from .._tensor import Tensor
from . import functional as F
from ._module import Module, Parameter, parts_of
from ._spatial import _ConvTranspose

__all__ = ["clip_grad_norm_", "pad_sequence", "spectral_norm", "weight_norm"]

Layer = TypeVar("Layer", bound=Module)


def clip_grad_norm_(parameters: Module | Iterable[Tensor], gradients: Gradients, max_norm: float) -> Tensor:
    """Scales the parameters' `gradients` in place, to a joint norm of at most `max_norm`. Returns the norm before."""
    if not isinstance(gradients, Gradients):
        raise TypeError("clip_grad_norm_: gradients are values here, so pass those that backward() returned")
    gradients._native, norm = primitive.clip_grad_norm(parts_of(parameters), gradients._native, max_norm)
    return norm


def pad_sequence(sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0) -> Tensor:
    """Stacks sequences of unequal length, each padded after its end."""
    return primitive.pad_sequence(sequences, batch_first, padding_value)


def _norms(weight: Tensor, dim: int) -> Tensor:
    return linalg.vector_norm(weight, 2, [axis for axis in range(weight.ndim) if axis != axis_of(weight, dim)], True)


@dataclass
class _WeightNorm:
    name: str
    dim: int

    def __call__(self, module: Module, _: Any) -> None:
        direction = getattr(module, f"{self.name}_v")
        setattr(module, self.name, direction * (getattr(module, f"{self.name}_g") / _norms(direction, self.dim)))


def weight_norm(module: Layer, name: str = "weight", dim: int = 0) -> Layer:
    """Trains a parameter as a length `weight_g` and a direction `weight_v`, for each position of `dim`."""
    weight = module.get_parameter(name)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(_norms(weight, dim)))
    module.register_parameter(f"{name}_v", weight)
    module.register_forward_pre_hook(_WeightNorm(name, dim)).hook(module, ())
    return module


@dataclass
class _SpectralNorm:
    name: str
    dim: int
    iterations: int

    def __call__(self, module: Module, _: Any) -> None:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = weight.movedim(self.dim, 0).flatten(1)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(F.normalize(u @ matrix, dim=0))
                u.copy_(F.normalize(matrix @ v, dim=0))
        setattr(module, self.name, weight / u.dot(matrix @ v))


def spectral_norm(module: Layer, name: str = "weight", n_power_iterations: int = 1) -> Layer:
    """Divides a parameter by its largest singular value, whose estimate improves at each call in training."""
    weight, dim = module.get_parameter(name), int(isinstance(module, _ConvTranspose))
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    for part, size in ("u", weight.size(dim)), ("v", weight.numel() // weight.size(dim)):
        start = ops.randn(size, dtype=weight.dtype, device=weight.device)
        module.register_buffer(f"{name}_{part}", F.normalize(start, dim=0))
    setattr(module, name, ops.detach(weight))
    module.register_forward_pre_hook(_SpectralNorm(name, dim, n_power_iterations))
    return module

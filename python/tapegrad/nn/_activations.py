"""Activations and dropout as modules. They accept PyTorch's `inplace`, but never change their input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _dtypes
from .._exports import export_definitions
from .._tensor import Tensor
from . import functional as F
from ._factory import Factory
from ._module import Module, layer

if TYPE_CHECKING:
    from .._types import DeviceLike


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


@layer
class _Plain(Module):
    inplace: bool = False


class ReLU(_Plain):
    """`functional.relu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input)


class ReLU6(_Plain):
    """`functional.relu6` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input)


class SELU(_Plain):
    """`functional.selu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input)


class SiLU(_Plain):
    """`functional.silu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input)


class Mish(_Plain):
    """`functional.mish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input)


class Hardsigmoid(_Plain):
    """`functional.hardsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input)


class Hardswish(_Plain):
    """`functional.hardswish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input)


class Sigmoid(Module):
    """`functional.sigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class LogSigmoid(Module):
    """`functional.logsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Module):
    """`functional.tanh` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class Tanhshrink(Module):
    """`functional.tanhshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Softsign(Module):
    """`functional.softsign` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


@layer
class ELU(Module):
    """`functional.elu` as a module."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha)


@layer
class CELU(Module):
    """`functional.celu` as a module."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha)


@layer
class LeakyReLU(Module):
    """`functional.leaky_relu` as a module."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope)


@layer
class GELU(Module):
    """`functional.gelu` as a module."""

    approximate: str = "none"

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


@layer
class Hardtanh(Module):
    """`functional.hardtanh` as a module."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val)


@layer
class Softplus(Module):
    """`functional.softplus` as a module."""

    beta: float = 1.0
    threshold: float | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


@layer
class GLU(Module):
    """`functional.glu` as a module."""

    dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


@layer
class Softmax(Module):
    """`functional.softmax` as a module."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


@layer
class LogSoftmax(Module):
    """`functional.log_softmax` as a module."""

    dim: int

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class PReLU(Module):
    """`functional.prelu`, with slopes of its own."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.weight = Factory(device, dtype).full(num_parameters, init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


@layer
class _Dropout(Module):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be from 0 to 1, but is {self.p}")


class Dropout(_Dropout):
    """`functional.dropout` in training, and otherwise nothing."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)


class Dropout1d(_Dropout):
    """`functional.dropout1d` in training, and otherwise nothing."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training)


class Dropout2d(_Dropout):
    """`functional.dropout2d` in training, and otherwise nothing."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training)


class Dropout3d(_Dropout):
    """`functional.dropout3d` in training, and otherwise nothing."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training)


export_definitions(globals())

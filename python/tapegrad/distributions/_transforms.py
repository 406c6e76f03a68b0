"""Invertible functions, for transformed distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._bound import primitive
from .._exports import export_definitions
from .._tensor import Tensor
from ._base import as_tensors

if TYPE_CHECKING:
    from .._core import Object


class Transform:
    """For a layer of a flow, subclass this and `nn.Module`, and write the three methods."""

    event_dim = 0
    """How many of the last axes it mixes."""

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det ∂y/∂x|, in their shape without the last `event_dim` axes."""
        raise NotImplementedError

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward(x)

    def _build(self) -> Object:
        return primitive.transform_in_python(self.forward, self.inverse, self.log_abs_det_jacobian, self.event_dim)


class _Builtin(Transform):
    def _native_form(self, *like: Tensor) -> Object:
        """`like` is an input, whose device and dtype any numbers take."""
        name = next(kind.__name__ for kind in type(self).__mro__ if kind.__module__ == __name__)
        return primitive.transform(name, [])

    def forward(self, x: Tensor) -> Tensor:
        return primitive.apply_transform(self._native_form(x), x, False)

    def inverse(self, y: Tensor) -> Tensor:
        return primitive.apply_transform(self._native_form(y), y, True)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return primitive.log_abs_det_jacobian(self._native_form(x), x, y)

    def _build(self) -> Object:
        return self._native_form() if type(self).__module__ == __name__ else super()._build()


class ExpTransform(_Builtin):
    """exp(x)."""


class SigmoidTransform(_Builtin):
    """sigmoid(x)."""


class SoftplusTransform(_Builtin):
    """softplus(x)."""


class TanhTransform(_Builtin):
    """tanh(x)."""


class AffineTransform(_Builtin):
    """`loc + scale * x`. A scale of 0 is a fault."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float) -> None:
        self.loc, self.scale = loc, scale

    def _native_form(self, *like: Tensor) -> Object:
        return primitive.transform("AffineTransform", as_tensors(self.loc, self.scale, *like)[:2])

    def _build(self) -> Object:
        # Two numbers name no device, so they must wait for the values.
        has_tensor = isinstance(self.loc, Tensor) or isinstance(self.scale, Tensor)
        return super()._build() if has_tensor else Transform._build(self)


class ComposeTransform(_Builtin):
    """Applies `parts` in order."""

    def __init__(self, parts: Sequence[Transform]) -> None:
        self.parts, self.event_dim = list(parts), max((part.event_dim for part in parts), default=0)

    def _native_form(self, *like: Tensor) -> Object:
        return primitive.compose_transforms([part._build() for part in self.parts])


export_definitions(globals())

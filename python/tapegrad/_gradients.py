"""Gradients as a value."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self

from ._bound import as_views, primitive
from ._writing import Part

if TYPE_CHECKING:
    from ._core import Object
    from ._tensor import Tensor


class Gradients:
    """What `Tensor.backward` returns. Index it with a parameter, or with a tensor that requires a gradient.

    To accumulate over micro-batches, add them up, with `+` or `sum`.
    """

    def __init__(self, gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        """The gradients of these parameters, or of none."""
        self._native = primitive.edit_gradients(primitive.no_gradients(), list((gradients or {}).items()))

    @classmethod
    def _holding(cls, native: Object) -> Self:
        gradients = object.__new__(cls)
        gradients._native = native
        return gradients

    def __getitem__(self, key: Tensor) -> Tensor:
        gradient = primitive.gradient_of(self._native, key, True)
        assert gradient is not None
        if key._handle.is_state:
            gradient._part = Part(self, key)
        return as_views(self, gradient)

    def get(self, key: Tensor) -> Tensor | None:
        """The gradient of `key`, or `None` if the loss does not depend on it."""
        return self[key] if key in self else None

    def __contains__(self, key: Tensor) -> bool:
        return primitive.gradient_of(self._native, key, False) is not None

    def __setitem__(self, parameter: Tensor, gradient: Tensor) -> None:
        self._native = primitive.edit_gradients(self._native, [(parameter, gradient)])

    def __delitem__(self, parameter: Tensor) -> None:
        """Then an optimizer leaves that parameter alone."""
        self._native = primitive.edit_gradients(self._native, [(parameter, None)])

    def map(self, change: Callable[[Tensor], Tensor]) -> Gradients:
        """What `change` makes of each gradient."""
        return Gradients._holding(primitive.map_gradients(self._native, change))

    def overflowed(self) -> Tensor | None:
        """If a `LossScaler` made these: whether one was not finite, so that an optimizer skips its step."""
        return primitive.gradients_overflowed(self._native)

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        return Gradients._holding(primitive.add_gradients(self._native, other._native))

    def __radd__(self, other: int) -> Gradients:
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> Gradients:
        return self.map(lambda gradient: gradient * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Gradients:
        return self.map(lambda gradient: gradient / divisor)

    # Or `__getitem__` would make it look iterable.
    __iter__ = None

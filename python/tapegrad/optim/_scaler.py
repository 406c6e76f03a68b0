"""Loss scaling, for mixed precision in float16."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .. import _devices
from .._bound import primitive
from .._files import Native
from .._gradients import Gradients
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._core import Object
    from .._types import DeviceLike


class LossScaler(Native):
    """PyTorch's `GradScaler` in one call: `optimizer.step(scaler.backward(loss))`. It never waits for the device."""

    def __init__(
        self,
        device: DeviceLike | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
    ) -> None:
        self._options = init_scale, growth_factor, backoff_factor, growth_interval, _devices.chosen(device)
        self._native = self._build()

    def _build(self) -> Object:
        return primitive.loss_scaler(*self._options)

    def backward(self, loss: Tensor) -> Gradients:
        """The true gradients, from a pass at the current scale. If one overflowed, an optimizer skips its step."""
        return self.accumulate([loss])

    def accumulate(self, losses: Iterable[Tensor]) -> Gradients:
        """The sum of `backward` over micro-batches, as one step. With a generator, one graph lives at a time."""
        remaining = iter(losses)
        return Gradients._holding(primitive.scaled_backward(self._native, lambda: next(remaining, None)))

    @property
    def scale(self) -> Tensor:
        return primitive.scaler_status(self._native)[0]

    @property
    def skipped_steps(self) -> Tensor:
        return primitive.scaler_status(self._native)[1]

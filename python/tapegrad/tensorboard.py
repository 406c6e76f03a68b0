"""Logs for TensorBoard, which need no other package."""

from __future__ import annotations

from typing import TYPE_CHECKING, SupportsFloat

from ._bound import primitive
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._types import Path

__all__ = ["SummaryWriter"]


class SummaryWriter:
    """A new file of events in `log_dir`. Each call reaches it before it returns, so there is nothing to close."""

    def __init__(self, log_dir: Path) -> None:
        self._native = primitive.summary_writer(log_dir)

    def add_scalar(self, tag: str, scalar_value: SupportsFloat, global_step: int = 0) -> None:
        primitive.add_scalar(self._native, tag, float(scalar_value), global_step)

    def add_histogram(self, tag: str, values: Tensor, global_step: int = 0) -> None:
        primitive.add_histogram(self._native, tag, values, global_step)

    def add_image(self, tag: str, img_tensor: Tensor, global_step: int = 0) -> None:
        """The image is `[channels, height, width]`, in uint8 or from 0 to 1."""
        primitive.add_image(self._native, tag, img_tensor, global_step)

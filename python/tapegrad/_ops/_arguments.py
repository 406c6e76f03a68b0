"""Arguments that several ops read alike."""

from collections.abc import Sequence
from typing import Any

from .._tensor import Tensor


def as_list(items: Any) -> list[Any]:
    """A sequence's items, or one item alone."""
    return list(items) if isinstance(items, Sequence) else [items]


def unpacked(arguments: tuple[Any, ...]) -> list[Any]:
    """Those of `f(a, b)`, or of `f([a, b])`."""
    return as_list(arguments[0]) if len(arguments) == 1 else list(arguments)


def axis_of(tensor: Tensor, dim: int) -> int:
    """Counted from the start. As in PyTorch, a scalar accepts 0 and −1."""
    axes = max(tensor.ndim, 1)
    if not -axes <= dim < axes:
        raise IndexError(f"axis {dim} is out of range for shape {tensor.shape}")
    return dim % axes

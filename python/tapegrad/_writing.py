"""Changing a tensor in place. Its values never change: it gets others, so the tape keeps those that it needs."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _contexts, _dtypes
from ._bound import primitive
from ._bound import tensor as ops

if TYPE_CHECKING:
    from ._tensor import Tensor

# The key of the part that `data` is: all the values, unrecorded.
DATA = object()


class Part(NamedTuple):
    """Where a tensor was taken from, by `whole[key]`. What is written to it is written there."""

    whole: Any
    key: Any


# A change is a read and then a write, and ops release the GIL.
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def is_view(tensor: Tensor) -> bool:
    """Whether PyTorch would pass a change on to another tensor that is alive, in a way that we cannot."""
    while tensor._part is not None:
        tensor = tensor._part.whole
        if not hasattr(tensor, "_part"):
            return False
    return any(source() is not None for source in tensor._sources)


def change(tensor: Tensor, compute: Callable[[], Tensor]) -> None:
    """Gives `tensor` what `compute` makes of its current values."""
    if is_view(tensor):
        raise ValueError(
            "this tensor is a view of another, which would not see the change. "
            "Write to that one or to an index of it, or clone() this one to change it alone"
        )
    with _lock:
        _refresh(tensor)
        _replace(tensor, _fitted(compute(), tensor))
        _refresh(tensor)


def _refresh(tensor: Tensor) -> None:
    """A part keeps the values that it was taken with, which must not undo the later changes of its whole."""
    if tensor._part is not None:
        whole, key = tensor._part
        if hasattr(whole, "_part"):
            _refresh(whole)
        tensor._handle = (ops.detach(whole) if key is DATA else whole[key])._handle


def _fitted(values: Tensor, tensor: Tensor) -> Tensor:
    if values.shape != tensor.shape:
        raise ValueError(f"a result of shape {values.shape} cannot be written into a tensor of shape {tensor.shape}")
    if _dtypes.kind(values.dtype) > _dtypes.kind(tensor.dtype):
        raise TypeError(f"a result in {values.dtype} cannot be written into a tensor of {tensor.dtype}")
    # A clone follows no parameter, and has no history under no_grad.
    return ops.clone(values.to(tensor.dtype))


def _replace(tensor: Tensor, values: Tensor) -> None:
    if tensor._part is not None:
        whole, key = tensor._part
        with _contexts.no_grad() if key is DATA else contextlib.nullcontext():
            whole[... if key is DATA else key] = values
    elif tensor._handle.is_state:
        if tensor.requires_grad and _contexts.is_grad_enabled():
            raise ValueError("a parameter can be changed in place only under no_grad(), or through its `data`")
        set_state(tensor, values)
    elif tensor.requires_grad and not values.requires_grad and not _contexts.is_grad_enabled():
        if tensor not in tensor.backward(ops.ones_like(tensor), retain_graph=True):
            raise ValueError("changing this tensor under no_grad() would cut it from its history")
        tensor._handle = primitive.requires_grad(values)._handle
    else:
        tensor._handle = values._handle


def set_state(state: Tensor, values: Tensor) -> None:
    """Sets a parameter or a buffer."""
    warn_if_tracked(values)
    primitive.set_value(state, values)


def warn_if_tracked(values: Tensor) -> None:
    if values.requires_grad and _contexts.is_grad_enabled():
        primitive.warn(
            "a buffer keeps no history, so no gradient will pass through these values. "
            "Detach them if that is meant, or else keep them in a plain attribute"
        )

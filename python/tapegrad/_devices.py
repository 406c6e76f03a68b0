"""Devices, and the default one."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, Self

from ._bound import primitive
from ._errors import Fault

if TYPE_CHECKING:
    from ._core import Object
    from ._types import DeviceLike, Path


class device:
    """Where tensors live: "cpu", "gpu" for the best adapter of any vendor, or "gpu:N".

    In a `with` block it is this thread's default. A GPU opens at its first use.
    """

    index: int | None
    """The GPU's number, with discrete ones first."""

    def __new__(cls, name: DeviceLike) -> device:
        if isinstance(name, device):
            return name
        if not isinstance(name, str):
            raise TypeError(f"a device is a str or a tapegrad.device, not {type(name).__name__}")
        found = re.fullmatch(r"cpu|gpu(?::([0-9]+))?", name)
        if not found:
            raise ValueError(f"a device is 'cpu', 'gpu' or 'gpu:N', whoever made the GPU, not {name!r}")
        return by_adapter(None if name == "cpu" else int(found[1] or 0))

    @cached_property
    def _native(self) -> Object:
        return primitive.open_device(self.index)

    @property
    def type(self) -> str:
        """Either "cpu" or "gpu"."""
        return "cpu" if self.index is None else "gpu"

    @property
    def name(self) -> str:
        """The adapter and its API, such as "NVIDIA H200 (Vulkan)", or "CPU"."""
        return primitive.device_name(self)

    def flush(self) -> None:
        """Starts this thread's pending work, without waiting for it."""
        primitive.flush(self)

    def synchronize(self) -> None:
        """Runs this thread's pending work and waits for it. It raises the first fault since the last call."""
        primitive.synchronize(self)

    def stats(self) -> dict[str, int]:
        """Counters of memory, such as "live_bytes" and "peak_bytes", and of the work that has run."""
        return dict(primitive.stats(self))

    def reset_peak_bytes(self) -> None:
        """Starts the peak again from the bytes now in use."""
        primitive.reset_peak_bytes(self)

    def set_memory_budget(self, bytes: int | None) -> None:
        """Limits the memory of its tensors. Past that, reading a value raises `OutOfMemoryError`."""
        primitive.set_memory_budget(self, bytes)

    def empty_cache(self) -> None:
        """Frees the buffers that wait to be used again."""
        primitive.empty_cache(self)

    def profile(self, work: Callable[[], object], chrome_trace: Path | None = None) -> str:
        """Calls `work`, and returns a table of its kernels' times. It can also save a trace for Perfetto."""
        profile = primitive.profile(self, work)
        if chrome_trace is not None:
            primitive.save_chrome_trace(profile, chrome_trace)
        return primitive.profile_table(profile)

    def __enter__(self) -> Self:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()

    def __str__(self) -> str:
        return "cpu" if self.index is None else f"gpu:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return device, (str(self),)


_known: dict[int | None, device] = {}


def by_adapter(index: int | None) -> device:
    """The one object for that GPU, or for the CPU."""
    if index not in _known:
        new = object.__new__(device)
        new.index = index
        _known.setdefault(index, new)
    return _known[index]


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[device] = []


_scopes = _Scopes()
_default: device | None = None
CPU = by_adapter(None)


def get_default_device() -> device:
    """Where new tensors are made: at first the best real GPU, or else the CPU, unless `TAPEGRAD_DEVICE` chooses."""
    global _default
    if _scopes.stack:
        return _scopes.stack[-1]
    if _default is None:
        _default = by_adapter(primitive.best_adapter())
        # That has opened it, which a fork must know.
        resolve(_default)
    return _default


def set_default_device(name: DeviceLike | None) -> None:
    """Sets the default of all threads. `None` chooses again, as at the start."""
    global _default
    _default = None if name is None else device(name)


def synchronize(device: DeviceLike | None = None) -> None:
    """Runs this thread's pending work on a device, and waits for it."""
    primitive.synchronize(device)


def chosen(name: DeviceLike | None) -> device:
    return get_default_device() if name is None else device(name)


def resolve(name: DeviceLike | None) -> Object:
    """The extension calls this for each argument that is a device."""
    return chosen(name)._native


# In a forked child, the GPUs that its parent had opened.
inherited: list[device] = []


def refuse_inherited() -> NoReturn:
    raise Fault("a forked process sent a tensor of its parent's GPU, which it cannot use; keep its data on the CPU")


def _leave_the_gpu() -> None:
    """No driver survives a fork, and a data loader's worker should still be able to make tensors."""
    global _default
    inherited[:] = [own for own in _known.values() if own is not CPU and "_native" in vars(own)]
    if inherited:
        _default = CPU
        _scopes.stack[:] = [CPU] * len(_scopes.stack)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_gpu)

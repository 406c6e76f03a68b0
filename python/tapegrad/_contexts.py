"""Settings that hold for a `with` block, or for the calls of a decorated function, on one thread."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from . import _dtypes
from ._bound import primitive

Function = TypeVar("Function", bound=Callable[..., Any])


class Setting:
    """One object may be entered many times, and by several threads."""

    def __init__(self, enter: Callable[[], int]) -> None:
        self._enter, self._local = enter, threading.local()

    def __enter__(self) -> None:
        vars(self._local).setdefault("guards", []).append(self._enter())

    def __exit__(self, *exception: object) -> None:
        primitive.exit_context(self._local.guards.pop())

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The setting must not hold while the generator's consumer runs."""
            generator = function(*args, **kwargs)
            resume, sent = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, sent = generator.send, (yield item)
                except BaseException as exception:
                    resume, sent = generator.throw, exception

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


@overload
def no_grad() -> Setting: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Any = None, /) -> Any:
    """What is computed meanwhile is a constant to `backward`, and to any enclosing transform."""
    setting = Setting(lambda: primitive.enter_grad_mode(False))
    return setting if function is None else setting(function)


inference_mode = no_grad


def enable_grad() -> Setting:
    """Undoes any enclosing `no_grad`."""
    return Setting(lambda: primitive.enter_grad_mode(True))


class set_grad_enabled:
    """`enable_grad` or `no_grad`, from this call on. In a `with`, it lasts for that block."""

    def __init__(self, mode: bool) -> None:
        self._guard = primitive.enter_grad_mode(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        primitive.exit_context(self._guard)


def is_grad_enabled() -> bool:
    """Whether this thread's ops are recorded for `backward`."""
    return primitive.is_grad_enabled()


def precision(name: str) -> Setting:
    """The arithmetic of matmuls, convolutions and attention, which their backward passes inherit.

    It is "strict", "float32" (the default), "fast" (like TF32), "mixed" (float16) or "mixed_bfloat16".
    """
    return Setting(lambda: primitive.enter_precision(name))


def autocast(device_type: str | None = None, dtype: _dtypes.dtype = _dtypes.float16, enabled: bool = True) -> Setting:
    """PyTorch's spelling of a mixed `precision`. It holds on every device."""
    names = {_dtypes.float16: "mixed", _dtypes.bfloat16: "mixed_bfloat16"}
    if enabled and dtype not in names:
        raise ValueError(f"autocast: dtype must be float16 or bfloat16, not {dtype}")
    return precision(names[dtype] if enabled else "float32")


def fusion(enabled: bool) -> Setting:
    """Whether the ops that are recorded meanwhile may be fused."""
    return Setting(lambda: primitive.enter_fusion(enabled))

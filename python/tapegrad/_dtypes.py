"""The types of tensors' values."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any

from ._bound import primitive


class dtype:
    """The type of a tensor's values. There is one object for each, such as `tapegrad.float32`."""

    def __init__(self, place: builtins.int, name: str, itemsize: builtins.int) -> None:
        self._place, self.name, self.itemsize = place, name, itemsize
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name
        self.is_signed = name not in ("bool", "uint8")

    def __repr__(self) -> str:
        return f"tapegrad.{self.name}"

    def __reduce__(self) -> str:
        return self.name


# In the order of `DTYPES` in the extension.
_SIZES = {"bool": 1, "uint8": 1, "int32": 4, "int64": 8, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
ALL = tuple(dtype(place, *own) for place, own in enumerate((_SIZES | {"complex64": 8, "complex128": 16}).items()))
bool, uint8, int32, int64, float16, bfloat16, float32, float64, complex64, complex128 = ALL
BY_NAME = {own.name: own for own in ALL}


@dataclass(init=False, frozen=True)
class finfo:
    """The range and the precision of a float dtype, or of a complex one's parts."""

    bits: builtins.int
    eps: builtins.float
    min: builtins.float
    max: builtins.float
    tiny: builtins.float
    smallest_normal: builtins.float
    dtype: dtype

    def __init__(self, type: Any = float32, /) -> None:
        own = getattr(type, "dtype", type)
        own = {complex64: float32, complex128: float64}.get(own, own)
        eps, least, most, tiny = primitive.finfo(own)
        vars(self).update(
            bits=8 * own.itemsize, eps=eps, min=least, max=most, tiny=tiny, smallest_normal=tiny, dtype=own
        )


@dataclass(init=False, frozen=True)
class iinfo:
    """The range of an integer dtype."""

    bits: builtins.int
    min: builtins.int
    max: builtins.int
    dtype: dtype

    def __init__(self, type: Any, /) -> None:
        own = getattr(type, "dtype", type)
        least, most = primitive.iinfo(own)
        vars(self).update(bits=8 * own.itemsize, min=least, max=most, dtype=own)


def kind(own: dtype) -> builtins.int:
    """0 for bools, 1 for integers, 2 for floats and 3 for complex numbers."""
    return (own is not bool) + own.is_floating_point + 2 * own.is_complex

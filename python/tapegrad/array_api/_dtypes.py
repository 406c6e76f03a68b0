"""The standard's functions about dtypes and devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tapegrad as tg

from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import DeviceLike, Operand


_KINDS = {
    "bool": [tg.bool],
    "signed integer": [tg.int32, tg.int64],
    "unsigned integer": [tg.uint8],
    "real floating": [tg.float16, tg.bfloat16, tg.float32, tg.float64],
    "complex floating": [tg.complex64, tg.complex128],
}
_KINDS["integral"] = _KINDS["signed integer"] + _KINDS["unsigned integer"]
_KINDS["numeric"] = _KINDS["integral"] + _KINDS["real floating"] + _KINDS["complex floating"]


def astype(x: Tensor, dtype: tg.dtype, /, *, copy: bool = True, device: DeviceLike | None = None) -> Tensor:
    return tg.asarray(x, dtype=dtype, device=device, copy=copy or None)


def isdtype(dtype: tg.dtype, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, own) for own in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: there is no kind {kind!r}")
    return dtype in _KINDS[kind] if isinstance(kind, str) else dtype is kind


def result_type(*arrays_and_dtypes: Operand | tg.dtype) -> tg.dtype:
    dtypes = [getattr(own, "dtype", own) for own in arrays_and_dtypes if isinstance(own, Tensor | tg.dtype)]
    if not dtypes:
        raise ValueError("result_type: needs an array or a dtype")
    result: Any = dtypes[0]
    for own in arrays_and_dtypes:
        kind: Any = getattr(own, "dtype", own)
        other = tg.zeros(1, dtype=kind, device="cpu") if isinstance(kind, tg.dtype) else kind
        result = tg.result_type(tg.zeros(1, dtype=result, device="cpu"), other)
    return result  # type: ignore[no-any-return]


def can_cast(from_: tg.dtype | Tensor, to: tg.dtype, /) -> bool:
    own = result_type(from_)
    families = "bool", "integral", ("real floating", "complex floating")
    return result_type(own, to) is to and any(isdtype(own, kind) and isdtype(to, kind) for kind in families)


class Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": None}

    def default_device(self) -> tg.device:
        return tg.get_default_device()

    def devices(self) -> list[tg.device]:
        """The CPU, and the default device."""
        return list(dict.fromkeys([tg.device("cpu"), tg.get_default_device()]))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, tg.dtype]:
        return {
            "real floating": tg.float32,
            "complex floating": tg.complex64,
            "integral": tg.int64,
            "indexing": tg.int64,
        }

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, tg.dtype]:
        wide = (tg.float64, tg.complex128) if tg.device(device or tg.get_default_device()).type == "cpu" else ()
        standard = tg.bool, tg.uint8, tg.int32, tg.int64, tg.float32, tg.complex64, *wide
        return {own.name: own for own in standard if kind is None or isdtype(own, kind)}


export_definitions(globals())

"""The standard's Fourier transforms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tapegrad as tg

from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Ints


def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.fft(x, n, axis, norm)


def fftn(x: Tensor, /, *, s: Ints | None = None, axes: Ints | None = None, norm: str = "backward") -> Tensor:
    return tg.fft.fftn(x, s, axes, norm)


def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.ifft(x, n, axis, norm)


def ifftn(x: Tensor, /, *, s: Ints | None = None, axes: Ints | None = None, norm: str = "backward") -> Tensor:
    return tg.fft.ifftn(x, s, axes, norm)


def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.rfft(x, n, axis, norm)


def rfftn(x: Tensor, /, *, s: Ints | None = None, axes: Ints | None = None, norm: str = "backward") -> Tensor:
    return tg.fft.rfftn(x, s, axes, norm)


def irfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.irfft(x, n, axis, norm)


def irfftn(x: Tensor, /, *, s: Ints | None = None, axes: Ints | None = None, norm: str = "backward") -> Tensor:
    return tg.fft.irfftn(x, s, axes, norm)


_REVERSED = {"backward": "forward", "forward": "backward"}


def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.irfft(x.conj(), n, axis, _REVERSED.get(norm, norm))


def ihfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    return tg.fft.rfft(x, n, axis, _REVERSED.get(norm, norm)).conj()


def fftshift(x: Tensor, /, *, axes: Ints | None = None) -> Tensor:
    return tg.fft.fftshift(x, axes)


def ifftshift(x: Tensor, /, *, axes: Ints | None = None) -> Tensor:
    return tg.fft.ifftshift(x, axes)


fftfreq, rfftfreq = tg.fft.fftfreq, tg.fft.rfftfreq


export_definitions(globals(), aliases=True)

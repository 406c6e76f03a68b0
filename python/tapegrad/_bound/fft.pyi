# Written by python/write_stubs.py.
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from .._core import Handle, Object
from .._dtypes import dtype
from .._generators import Generator
from .._results import Eigen, Histogram, LU, LeastSquares, MinMax, QR, ResultInfo, SVD, SignLogDet, ValuesIndices
from .._tensor import Tensor
from .._types import DeviceLike, Ints, Operand, Path

def fftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Moves the frequency 0 to the middle."""
def ifftshift(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Undoes `fftshift`."""
def fftfreq(n: int, d: float = 1.0, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
def rfftfreq(n: int, d: float = 1.0, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
def fft(input: Tensor, n: int | None = None, dim: int = - 1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, of size `n` along `dim`."""
def ifft(input: Tensor, n: int | None = None, dim: int = - 1, norm: str | None = None) -> Tensor:
    """The inverse Fourier transform, of size `n` along `dim`."""
def rfft(input: Tensor, n: int | None = None, dim: int = - 1, norm: str | None = None) -> Tensor:
    """The first half of a real signal's Fourier transform, of size `n` along `dim`."""
def irfft(input: Tensor, n: int | None = None, dim: int = - 1, norm: str | None = None) -> Tensor:
    """The real signal that has this half of a Fourier transform, of size `n` along `dim`."""
def fft2(input: Tensor, s: Ints | None = None, dim: Ints | None = (- 2, - 1), norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, of the sizes `s` along two axes."""
def ifft2(input: Tensor, s: Ints | None = None, dim: Ints | None = (- 2, - 1), norm: str | None = None) -> Tensor:
    """The inverse Fourier transform, of the sizes `s` along two axes."""
def rfft2(input: Tensor, s: Ints | None = None, dim: Ints | None = (- 2, - 1), norm: str | None = None) -> Tensor:
    """The first half of a real signal's Fourier transform, of the sizes `s` along two axes."""
def irfft2(input: Tensor, s: Ints | None = None, dim: Ints | None = (- 2, - 1), norm: str | None = None) -> Tensor:
    """The real signal that has this half of a Fourier transform, of the sizes `s` along two axes."""
def fftn(input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform, of the sizes `s` along `dim`, or along all axes."""
def ifftn(input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None) -> Tensor:
    """The inverse Fourier transform, of the sizes `s` along `dim`, or along all axes."""
def rfftn(input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None) -> Tensor:
    """The first half of a real signal's Fourier transform, of the sizes `s` along `dim`, or along all axes."""
def irfftn(input: Tensor, s: Ints | None = None, dim: Ints | None = None, norm: str | None = None) -> Tensor:
    """The real signal that has this half of a Fourier transform, of the sizes `s` along `dim`, or along all axes."""

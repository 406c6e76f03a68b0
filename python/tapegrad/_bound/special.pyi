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

def bessel_j0(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 0."""
def bessel_j1(input: Tensor) -> Tensor:
    """The Bessel function of the first kind, of order 1."""
def bessel_y0(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 0."""
def bessel_y1(input: Tensor) -> Tensor:
    """The Bessel function of the second kind, of order 1."""
def erfcx(input: Tensor) -> Tensor:
    """exp(x²) · erfc(x)."""
def i0e(input: Tensor) -> Tensor:
    """exp(−|x|) · i0(x)."""
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
def i1e(input: Tensor) -> Tensor:
    """exp(−|x|) · i1(x)."""
def log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`."""
def modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 0."""
def modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind, of order 1."""
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution function."""
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """exp(x) · modified_bessel_k0(x)."""
def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """exp(x) · modified_bessel_k1(x)."""
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """input · log1p(other), and 0 where `input` is."""

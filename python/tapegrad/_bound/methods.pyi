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

def expand(input: Tensor, *sizes: Ints) -> Tensor:
    """Repeats the axes of size one, and adds others in front. A size of −1 keeps its axis as it
    is."""
def repeat(input: Tensor, *repeats: Ints) -> Tensor:
    """The whole tensor, so many times along each axis."""
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Each window of `size` positions along `dimension`, their starts `step` apart. A new last
    axis runs along each."""
def contiguous(input: Tensor) -> Tensor:
    """The same values, in row-major order in memory. No op needs that."""

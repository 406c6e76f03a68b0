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

def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The triangular L with L · Lᵀ = `A`, or its transpose. A matrix that is not positive definite
    is a fault."""
def cholesky_ex(A: Tensor, *, upper: bool = False) -> ResultInfo:
    """`cholesky`, with a status in place of the fault: 0 where it succeeded."""
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X with `A` · X = `B`, or unless `left` with X · `A` = `B`. A singular matrix is a fault."""
def solve_ex(A: Tensor, B: Tensor) -> ResultInfo:
    """`solve`, with a status in place of the fault: 0 where it succeeded."""
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve`, which reads only one triangle of `A`, and with `unitriangular` takes its diagonal
    for ones."""
def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix is a fault."""
def inv_ex(A: Tensor) -> ResultInfo:
    """`inv`, with a status in place of the fault: 0 where it succeeded."""
def lu(A: Tensor) -> LU:
    """P, L and U with P · L · U = `A`, by partial pivoting."""
def det(A: Tensor) -> Tensor:
    """The determinant."""
def slogdet(A: Tensor) -> SignLogDet:
    """The determinant's sign, and the logarithm of its size."""
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """The QR factorisation, which is "reduced" or "complete". The diagonal of R is never negative."""
def lstsq(A: Tensor, B: Tensor) -> LeastSquares:
    """The X that brings `A` · X closest to `B`, as the result's `solution`. A matrix without full
    rank is a fault."""
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The eigenvalues of a symmetric matrix in ascending order, and its eigenvectors as columns."""
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """U, S and Vh with U · diag(S) · Vh = `A`. With `full_matrices`, further vectors make U and Vh
    square."""
def svdvals(A: Tensor) -> Tensor:
    """The singular values, in descending order."""
def pinv(A: Tensor, rtol: float | None = None) -> Tensor:
    """The pseudoinverse. Singular values up to `rtol` times the largest count as zero."""
def matrix_power(A: Tensor, n: int) -> Tensor:
    """The power `n` of a square matrix, which may be negative."""
def matrix_exp(A: Tensor) -> Tensor:
    """The matrix exponential."""
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`."""
def vector_norm(x: Tensor, ord: float = 2, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The norm of order `ord` over `dim`, taken as one vector."""

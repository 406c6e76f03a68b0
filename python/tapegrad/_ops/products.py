"""Products of tensors, and short-time Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _dtypes
from .._bound import linalg, primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor
from ._arguments import unpacked

if TYPE_CHECKING:
    from .._types import Number


def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiplies the operands, and sums over the labels that the result lacks, as in "ij,jk->ik"."""
    return primitive.einsum(equation, unpacked(operands))


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sums the product over the last `dims` axes of `a` and the first of `b`, or over two lists of axes."""
    if isinstance(dims, int) and dims < 0:
        raise ValueError(f"tensordot: dims must not be negative, but is {dims}")
    first, second = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    return primitive.tensordot(a, b, (first, second))


def _product(op: str, input: Tensor, other: Tensor, ranks: tuple[int, int]) -> Tensor:
    product = ops.matmul(input, other)
    if (input.ndim, other.ndim) != ranks or input.shape[:-2] != other.shape[:-2]:
        raise ValueError(
            f"{op}: needs {ranks} axes and one batch, not {input.shape} and {other.shape}; matmul broadcasts"
        )
    return product


def dot(input: Tensor, other: Tensor) -> Tensor:
    """The sum of the products of two vectors' values."""
    if input.ndim != 1 or input.shape != other.shape:
        raise ValueError(f"dot: needs two vectors of one size, not {input.shape} and {other.shape}")
    return ops.mul(input, other).sum(dtype=ops.mul(input, other).dtype)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the first vector conjugated."""
    return dot(ops.conj(input), other)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    return _product("mv", input, vec, (2, 1))


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """A matrix times a matrix."""
    return _product("mm", input, mat2, (2, 2))


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`mm` of each pair in two batches."""
    return _product("bmm", input, mat2, (3, 3))


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sums the product over the last axis of each."""
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else ops.mul(input, other)


def cross(input: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    """The cross product of the vectors along `dim`."""
    return linalg.cross(input, other, dim=dim)


def _added(input: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """As in BLAS, a `beta` of 0 leaves `input` out, NaN and all."""
    input = ops.broadcast_to(input, product.shape)
    total = ops.add(input if beta == 1 else input * beta if beta else ops.zeros_like(input), product, alpha=alpha)
    return total.bool() if input.dtype is product.dtype is _dtypes.bool else total


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
    return _added(input, mm(mat1, mat2), beta, alpha)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
    return _added(input, mv(mat, vec), beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    return _added(input, ops.outer(vec1, vec2), beta, alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
    return _added(input, bmm(batch1, batch2), beta, alpha)


def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    """`baddbmm`, with the products summed over the batch."""
    return _added(input, tensordot(batch1, batch2, ([0, 2], [0, 1])), beta, alpha)


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN if that is negative."""
    sign, size = linalg.slogdet(input)
    return size + sign.detach().log()


def matrix_exp(input: Tensor) -> Tensor:
    """The matrix exponential."""
    return linalg.matrix_exp(input)


def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    return ops.cholesky_solve(ops.eye(input.size(-1), dtype=input.dtype, device=input.device), input, upper)


def _window(op: str, input: Tensor, length: int | None, window: Tensor | None) -> Tensor | None:
    if window is None:
        return None if length is None else ops.ones(length, dtype=input.real.dtype, device=input.device)
    if length not in (None, len(window)):
        raise ValueError(f"{op}: the window has {len(window)} values, but win_length is {length}")
    return window


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Tensor:
    """The Fourier transform of each frame of a signal, as `[.., frequencies, frames]`."""
    window = _window("stft", input, win_length, window)
    spectra = primitive.stft(input, n_fft, hop_length, window, center, pad_mode, normalized, onesided)
    return spectra if return_complex else ops.view_as_real(spectra)


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is closest. Unless that is to be complex, half of the frequencies are read."""
    if onesided not in (None, input.size(-2) != n_fft) or return_complex and input.size(-2) != n_fft:
        raise ValueError(
            f"istft: {input.size(-2)} frequencies do not fit onesided and return_complex for n_fft {n_fft}"
        )
    if input.size(-2) == n_fft and not return_complex:
        input = input[..., : n_fft // 2 + 1, :]
    window = _window("istft", input, win_length, window)
    return primitive.istft(input, n_fft, hop_length, window, center, normalized, length)


export_definitions(globals())

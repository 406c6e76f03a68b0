"""The standard's linear algebra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import tapegrad as tg

from .._exports import export_definitions
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Ints


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    return tg.linalg.cross(x1, x2, dim=axis)


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    return tg.linalg.diagonal(x, offset=offset)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    return tg.linalg.matrix_norm(x, ord, keepdim=keepdims)


def matrix_transpose(x: Tensor, /) -> Tensor:
    return tg.transpose(x, -2, -1)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    return tg.tensordot(x1, x2, axes)


def trace(x: Tensor, /, *, offset: int = 0, dtype: tg.dtype | None = None) -> Tensor:
    return diagonal(x, offset=offset).sum(-1, dtype=dtype)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    return tg.linalg.vecdot(x1, x2, dim=axis)


def vector_norm(x: Tensor, /, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    return tg.linalg.vector_norm(x, ord, axis, keepdims)


cholesky, det, eigh, eigvalsh = tg.linalg.cholesky, tg.linalg.det, tg.linalg.eigh, tg.linalg.eigvalsh
inv, matrix_power, matrix_rank = tg.linalg.inv, tg.linalg.matrix_power, tg.linalg.matrix_rank
pinv, qr, slogdet, solve = tg.linalg.pinv, tg.linalg.qr, tg.linalg.slogdet, tg.linalg.solve
matmul, outer, svd, svdvals = tg.matmul, tg.outer, tg.linalg.svd, tg.linalg.svdvals


export_definitions(globals(), aliases=True)

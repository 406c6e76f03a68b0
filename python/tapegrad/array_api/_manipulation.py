"""The standard's functions that rearrange, index, search and sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import tapegrad as tg

from .._exports import export_definitions
from .._ops._arguments import as_list, axis_of
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Ints


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    return list(tg.broadcast_tensors(*arrays))


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return tg.broadcast_to(x, shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    return tg.cat([tg.ravel(own) for own in arrays]) if axis is None else tg.cat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    return tg.stack(arrays, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tg.unbind(x, axis)


def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    return tg.unsqueeze(x, axis)


def squeeze(x: Tensor, /, axis: Ints) -> Tensor:
    if any(x.size(own) != 1 for own in as_list(axis)):
        raise ValueError(f"squeeze: the axes {axis} of shape {x.shape} do not all have size 1")
    return tg.squeeze(x, axis)


def flip(x: Tensor, /, *, axis: Ints | None = None) -> Tensor:
    return tg.flip(x, range(x.ndim) if axis is None else axis)


def moveaxis(x: Tensor, source: Ints, destination: Ints, /) -> Tensor:
    return tg.movedim(x, source, destination)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return tg.permute(x, axes)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    return tg.repeat_interleave(x, repeats, axis)


def reshape(x: Tensor, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    return tg.clone(tg.reshape(x, shape)) if copy else tg.reshape(x, shape)


def roll(x: Tensor, /, shift: Ints, *, axis: Ints | None = None) -> Tensor:
    return tg.roll(x, [shift] * len(as_list(axis)) if isinstance(shift, int) else shift, axis)


def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    return tg.tile(x, repetitions)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ValueError(f"take: needs an axis for shape {x.shape}")
    return x[(slice(None),) * axis_of(x, axis or 0) + (indices,)]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    return tg.take_along_dim(x, indices, axis)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    return tg.where(x)


def searchsorted(x1: Tensor, x2: Tensor, /, *, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    return tg.searchsorted(x1, x2, side=side, sorter=sorter)


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return tg.argsort(x, axis, descending)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return tg.sort(x, axis, descending).values


class _Unique(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class _UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class _UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Tensor, /) -> _Unique:
    values, inverse, counts = tg.unique(x, return_inverse=True, return_counts=True)
    positions = tg.arange(x.numel(), device=x.device)
    first = tg.scatter_reduce(counts, 0, tg.ravel(inverse), positions, "amin", include_self=False)
    return _Unique(values, first, inverse, counts)


def unique_counts(x: Tensor, /) -> _UniqueCounts:
    return _UniqueCounts(*tg.unique(x, return_counts=True))


def unique_inverse(x: Tensor, /) -> _UniqueInverse:
    return _UniqueInverse(*tg.unique(x, return_inverse=True))


def unique_values(x: Tensor, /) -> Tensor:
    return unique_counts(x).values


export_definitions(globals())

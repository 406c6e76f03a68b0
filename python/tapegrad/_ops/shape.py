"""Views, joins and rearrangements."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._bound import functional, methods, primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor
from ._arguments import as_list, axis_of, unpacked

if TYPE_CHECKING:
    from .._types import Ints


def numel(input: Tensor) -> int:
    """The number of values."""
    return input.numel()


def ravel(input: Tensor) -> Tensor:
    """All the values, as a vector."""
    return ops.reshape(input, input.numel())


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Moves axes to other places, and keeps the order of the rest."""
    sources, places = ([axis_of(input, axis) for axis in as_list(axes)] for axes in (source, destination))
    if len(set(places)) != len(sources):
        raise ValueError(f"movedim: each of the axes {source} needs a place of its own, not {destination}")
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return ops.permute(input, order if input.ndim else ())


def split(input: Tensor, split_size_or_sections: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Parts along `dim`: of one size but for the last, or of each of these sizes."""
    if isinstance(split_size_or_sections, Sequence):
        return ops.split_with_sizes(input, split_size_or_sections, dim)
    return primitive.split(input, split_size_or_sections, dim)


def tensor_split(input: Tensor, indices_or_sections: Ints | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """So many parts along `dim`, whose sizes differ by at most one, or the parts between these positions."""
    cuts = indices_or_sections.tolist() if isinstance(indices_or_sections, Tensor) else indices_or_sections
    if not isinstance(cuts, Sequence):
        return primitive.tensor_split(input, cuts, dim)
    before = (slice(None),) * axis_of(input, dim)
    return tuple(input[(*before, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None]))


def broadcast_shapes(*shapes: Ints) -> tuple[int, ...]:
    """The shape that all these broadcast to."""
    return np.broadcast_shapes(*shapes)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each, expanded to the shape that all broadcast to."""
    shape = broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(methods.expand(tensor, shape) for tensor in tensors)


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str = "ij") -> tuple[Tensor, ...]:
    """Each vector along an axis of its own, and repeated along the others. "xy" swaps the first two axes."""
    vectors = unpacked(tensors)
    if indexing not in ("ij", "xy") or any(vector.ndim > 1 for vector in vectors):
        raise ValueError("meshgrid: needs vectors, and the indexing 'ij' or 'xy'")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = ([-1 if other == axis else 1 for other in sorted(axes)] for axis in axes)
    return broadcast_tensors(*map(ops.reshape, vectors, shapes))


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each combination of the vectors' values."""
    return tensors[0] if len(tensors) == 1 else ops.stack(meshgrid(tensors), -1).flatten(0, -2)


def tile(input: Tensor, *dims: Ints) -> Tensor:
    """The whole tensor, so many times along each of its last axes."""
    times = unpacked(dims)
    return methods.repeat(input, [1] * (input.ndim - len(times)) + times)


def repeat_interleave(
    input: Tensor, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each position of `dim`, so many times in a row. A tensor of counts is read, unless `output_size` is their sum.

    With the counts alone, it repeats 0, 1, 2 and so on.
    """
    if repeats is None:
        input, repeats = ops.arange(len(input), dtype=input.dtype, device=input.device), input
    if dim is None:
        input, dim = ravel(input), 0
    if not isinstance(repeats, Tensor):
        return primitive.repeat_interleave(input, repeats, dim)
    counts = methods.expand(repeats, input.size(dim))
    size = operator.index(counts.sum()) if output_size is None else output_size
    return primitive.repeat_interleave_by(input, counts, dim, size)


def fliplr(input: Tensor) -> Tensor:
    """Reverses the second axis."""
    return ops.flip(input, 1)


def flipud(input: Tensor) -> Tensor:
    """Reverses the first axis."""
    return ops.flip(input, 0)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turns `k` quarters, from the first of `dims` towards the second."""
    first, second = dims
    if axis_of(input, first) == axis_of(input, second):
        raise ValueError(f"rot90: needs two axes, not {dims}")
    flipped = ops.flip(input, [[], [second], [first, second], [first]][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the last axis on the diagonal at `offset`."""
    matrices = primitive.diag_embed(input)
    if offset:
        widths = [offset, 0, 0, offset] if offset > 0 else [0, -offset, -offset, 0]
        matrices = functional.pad(matrices, widths)
    return movedim(matrices, (-2, -1), (dim1, dim2))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix's diagonal, or the matrix that has a vector on it."""
    if input.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, not shape {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else ops.clone(ops.diagonal(input, diagonal))


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the values on one diagonal."""
    return diag_embed(ravel(input), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these along its diagonal."""
    return primitive.block_diag(tensors)


def _each(tensors: tuple[Any, ...], shape: Any) -> Any:
    results = tuple(ops.reshape(tensor, shape(tensor.shape)) for tensor in unpacked(tensors))
    return results[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else results


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, or a tuple of them, with scalars as vectors."""
    return _each(tensors, lambda shape: shape or (1,))


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """The tensor, or a tuple of them, with scalars and vectors as rows."""
    return _each(tensors, lambda shape: (1,) * (2 - len(shape)) + shape)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """`atleast_2d`, and then a third axis for matrices."""
    return _each(tensors, lambda shape: shape if len(shape) > 2 else (1,) * (2 - len(shape)) + shape + (1,))


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`cat`."""
    return ops.cat(tensors, dim)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the second axis, or vectors end to end."""
    parts = atleast_1d(tensors)
    return ops.cat(parts, int(any(part.ndim > 1 for part in parts)))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the first axis, with vectors as rows."""
    return ops.cat(atleast_2d(tensors))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the third axis."""
    return ops.cat(atleast_3d(tensors), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along the second axis, with vectors as columns."""
    return ops.cat([own if own.ndim > 1 else own.reshape(own.numel(), 1) for own in tensors], 1)


export_definitions(globals())

"""NumPy's indexing. A key becomes flips, then a slice, and then at most one gather or scatter."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _arrays, _dtypes
from ._bound import as_views, primitive
from ._bound import tensor as ops
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._types import Operand

_WHOLE = slice(None)


def read(tensor: Tensor, key: Any) -> Tensor:
    entries = key if isinstance(key, tuple) else (key,)
    if all(map(_is_plain, entries)):
        return primitive.take_slice(tensor, entries)
    selection = _Selection(tensor, entries)
    part = selection.sliced(selection.flipped(tensor))
    return primitive.index(part, selection.indices) if selection.indices else as_views(tensor, part)


def written(tensor: Tensor, key: Any, values: Any) -> Tensor:
    """`tensor`, but with `values` at `key`."""
    entries = key if isinstance(key, tuple) else (key,)
    values = _as_values(values, tensor)
    # One value under a mask needs no count of it, and so no wait.
    if len(entries) == 1 and _is_mask_of(entries[0], tensor) and not getattr(values, "ndim", 0):
        mask = entries[0].to(tensor.device)
        return ops.masked_fill(tensor, mask.reshape(mask.shape + (1,) * (tensor.ndim - mask.ndim)), values)
    selection = _Selection(tensor, entries)
    whole = selection.flipped(tensor)
    if selection.indices:
        values = primitive.index_put(selection.sliced(whole), selection.indices, values, False)
    return selection.flipped(primitive.slice_assign(whole, selection.slices, values))


def _is_plain(entry: Any) -> bool:
    if type(entry) is slice:
        return entry.step is None or type(entry.step) is int and entry.step > 0
    return type(entry) is int or entry is None or entry is Ellipsis


def _is_mask_of(entry: Any, tensor: Tensor) -> bool:
    return isinstance(entry, Tensor) and entry.dtype is _dtypes.bool and entry.shape == tensor.shape[: entry.ndim]


def _as_values(values: Any, tensor: Tensor) -> Operand:
    if isinstance(values, int | float | complex):
        return values
    converted = _arrays.asarray(values, dtype=tensor.dtype, device=tensor.device)
    # NumPy lets the values have further axes of size one in front.
    extra = next((axis for axis, size in enumerate(converted.shape) if size != 1), converted.ndim)
    return converted.reshape(converted.shape[extra:]) if extra else converted


def _as_entry(entry: Any, tensor: Tensor) -> Any:
    """An int, a slice, `None`, `...`, or a tensor on the device of `tensor`."""
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return operator.index(entry)
    if isinstance(entry, list | tuple | range) and not len(entry):
        entry = np.empty(0, np.int64)
    try:
        index = _arrays.asarray(entry, device=tensor.device)
    except TypeError:
        index = None
    if index is None or _dtypes.kind(index.dtype) > 1:
        given = getattr(entry, "dtype", type(entry).__name__)
        raise IndexError(f"an index is an integer, a slice, None, ..., or an array of integers or bools, not {given}")
    return index.to(_dtypes.int32) if index.dtype is _dtypes.uint8 else index


def _axes_of(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, Tensor) and entry.dtype is _dtypes.bool else 1


def _has_ellipsis_between_arrays(entries: list[Any]) -> bool:
    arrays = [place for place, entry in enumerate(entries) if isinstance(entry, Tensor | int)]
    return any(entry is Ellipsis for entry in entries[arrays[0] : arrays[-1]])


class _Selection:
    def __init__(self, tensor: Tensor, key: tuple[Any, ...]) -> None:
        entries = [_as_entry(entry, tensor) for entry in key]
        unnamed = tensor.ndim - sum(map(_axes_of, entries))
        if unnamed < 0:
            raise IndexError(f"{tensor.ndim - unnamed} indices are too many for shape {tensor.shape}")
        if sum(entry is Ellipsis for entry in entries) > 1:
            raise IndexError("only one index may be `...`")
        has_arrays = any(isinstance(entry, Tensor) for entry in entries)
        self.flips: list[int] = []
        self.slices: list[Any] = []
        # For each axis of the slice's result: its indices, or None if it stays whole.
        self.indices: list[Tensor | None] = []
        axis = 0
        for entry in entries:
            if entry is Ellipsis:
                self._keep(*[_WHOLE] * unnamed)
                axis += unnamed
                continue
            if isinstance(entry, Tensor):
                self._add_array(entry, tensor.shape, axis)
            elif isinstance(entry, slice):
                self._keep(self._ascending(entry, tensor.shape[axis], axis))
            elif entry is None or not has_arrays:
                self._keep(entry)
            else:
                # Beside an array, an integer is one too, which decides where their axes go.
                self._add_position(entry, tensor, axis)
            axis += _axes_of(entry)
        if not has_arrays:
            self.indices = []
        elif not unnamed and _has_ellipsis_between_arrays(entries):
            # That sends their axes to the front even if it stands for none. So does one more array there.
            self.slices.insert(0, None)
            self.indices.insert(0, ops.full((), 0, device=tensor.device))
        shapes = [index.shape for index in self.indices if index is not None]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise IndexError(f"indices of the shapes {shapes} do not broadcast") from None

    def _keep(self, *entries: Any) -> None:
        self.slices += entries
        self.indices += [None] * len(entries)

    def _ascending(self, entry: slice, size: int, axis: int) -> slice:
        start, stop, step = entry.indices(size)
        if step > 0:
            return slice(start, stop, step)
        self.flips.append(axis)
        return slice(size - 1 - start, size - 1 - stop, -step)

    def _add_position(self, position: int, tensor: Tensor, axis: int) -> None:
        size = tensor.shape[axis]
        if not -size <= position < size:
            raise IndexError(f"position {position} is out of range for axis {axis} of shape {tensor.shape}")
        self.slices.append(_WHOLE)
        self.indices.append(ops.full((), position, device=tensor.device))

    def _add_array(self, index: Tensor, shape: tuple[int, ...], axis: int) -> None:
        if index.dtype is not _dtypes.bool:
            self.slices.append(_WHOLE)
            self.indices.append(index)
            return
        if index.shape != shape[axis : axis + index.ndim]:
            raise IndexError(f"a mask of shape {index.shape} does not fit shape {shape} from axis {axis}")
        # A single bool adds an axis, of which it takes all or nothing.
        self.slices += [_WHOLE] * index.ndim or [None]
        self.indices += ops.argwhere(index if index.ndim else index.reshape(1)).unbind(1)

    def flipped(self, tensor: Tensor) -> Tensor:
        return ops.flip(tensor, self.flips) if self.flips else tensor

    def sliced(self, tensor: Tensor) -> Tensor:
        return primitive.take_slice(tensor, self.slices)

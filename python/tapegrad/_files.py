"""Files of tensors, and checkpoints."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _core, _dtypes
from ._bound import primitive
from ._generators import Generator
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._types import DeviceLike, Path


def save(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Saves named tensors as safetensors, or for NumPy if `path` ends in `.npz`. No file is ever half written."""
    if not isinstance(tensors, Mapping) or not all(isinstance(own, Tensor) for own in tensors.values()):
        raise TypeError(
            "save: needs a dict of tensors, such as a state_dict; save_checkpoint takes a run's other parts"
        )
    primitive.save_tensors(path, list(tensors.items()))


def load(path: Path, device: DeviceLike | None = None, *, dtype: _dtypes.dtype | None = None) -> dict[str, Tensor]:
    """The tensors of a file from safetensors, `torch.save` or `numpy.savez`. No code in it is run.

    With a `dtype`, floats are converted to that.
    """
    return dict(primitive.load_tensors(path, dtype, device))


class Stateful:
    """What a checkpoint can keep: an optimizer, a schedule, a loss scaler or an average."""

    def _state(self) -> dict[str, Any]:
        """Its numbers and the extension's objects, by name. The empty name stands for the part itself."""
        raise NotImplementedError

    def _restored(self, values: dict[str, Any]) -> None:
        """Follows a load. The objects have changed in place, and `values` has the numbers."""

    def state_dict(self) -> dict[str, bytes]:
        """Its state now, in a form that can be pickled. The layout is that of a checkpoint, and not PyTorch's."""
        return {"checkpoint": primitive.checkpoint_bytes(list(_entries({"state": self})))}

    def load_state_dict(self, state_dict: Mapping[str, bytes]) -> None:
        """Restores all of it, or on an error none."""
        if set(state_dict) != {"checkpoint"}:
            raise ValueError(f"this is not the state_dict of a tapegrad {type(self).__name__}")
        _restore({"state": self}, lambda entries: primitive.load_checkpoint_bytes(entries, state_dict["checkpoint"]))


class Native(Stateful):
    """One whose state is an object of the extension's. A copy or a pickle builds that anew, and restores it."""

    def _build(self) -> _core.Object:
        raise NotImplementedError

    @functools.cached_property
    def _native(self) -> _core.Object:
        """At its first use, since a copy's module may not be whole until all that holds it is."""
        native = self._build()
        if "_saved" in vars(self):
            primitive.load_checkpoint_bytes([("state", native)], vars(self)["_saved"])
            del vars(self)["_saved"]
        return native

    def _state(self) -> dict[str, Any]:
        return {"": self._native}

    def __getstate__(self) -> dict[str, Any]:
        saved = self.state_dict()["checkpoint"]
        return {name: value for name, value in vars(self).items() if name != "_native"} | {"_saved": saved}


def _entries(parts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, part in parts.items():
        name = ".".join(filter(None, (prefix, str(key))))
        if isinstance(part, Stateful):
            yield from _entries(part._state(), name)
        elif isinstance(part, Mapping):
            yield from _entries(part, name)
        elif isinstance(part, Generator):
            yield name, part._native
        elif isinstance(part, Tensor) and part._handle.is_state:
            yield name, [("", part)]
        elif hasattr(part, "_parts"):
            yield name, part._parts()
        elif isinstance(part, Tensor | int | float | _core.Object):
            yield name, part
        else:
            raise TypeError(f"a checkpoint cannot keep {name!r}, which is a {type(part).__name__}")


def _restore(parts: Mapping[str, Any], load: Callable[[list[tuple[str, Any]]], list[Any]]) -> dict[str, Any]:
    values = iter(load(list(_entries(parts))))

    def restored(part: Any) -> Any:
        if isinstance(part, Stateful):
            part._restored(restored(part._state()))
            return part
        if isinstance(part, Mapping):
            return {key: restored(own) for key, own in part.items()}
        return part if (value := next(values)) is None else value

    return dict(restored(parts))


def save_checkpoint(parts: Mapping[str, Any], path: Path) -> None:
    """Saves all that a run needs to go on as if it had never stopped, as one file in Rust's format.

    A part is a module, an optimizer, a schedule, a loss scaler, a generator, a tensor, a number or a dict of them.
    """
    primitive.save_checkpoint(list(_entries(parts)), path)


def load_checkpoint(parts: Mapping[str, Any], path: Path, *, strict: bool = True) -> dict[str, Any]:
    """Restores every part, or on any error none, and returns them. Numbers and plain tensors are only returned.

    Give the parts as they are at a run's start, and a float as a float. Unless it is `strict`, the file may hold more.
    """
    return _restore(parts, lambda entries: primitive.load_checkpoint(entries, path, strict))

"""Modules that only hold others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Generic, TypeVar, overload

from .._exports import export_definitions
from .._tensor import Tensor
from ._module import Module, Parameter, _held

Item = TypeVar("Item")


def _checked(kind: type[Item], item: Any) -> Any:
    if kind is Parameter and isinstance(item, Tensor) and not isinstance(item, Parameter):
        return Parameter(item)
    if not isinstance(item, kind | None):
        raise TypeError(f"this container holds a {kind.__name__}, not a {type(item).__name__}")
    return item


class _Container(Module):
    """Its items go by their keys alone, as in `layers.0.weight`."""

    _kind: type
    _items: Any

    def _keyed(self) -> Iterable[tuple[object, Any]]:
        raise NotImplementedError

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        yield from _held(self._keyed())
        yield from _held((name, value) for name, value in vars(self).items() if name != "_items")

    def __len__(self) -> int:
        return len(self._items)

    # A mapping would compare its contents.
    __eq__, __hash__ = object.__eq__, object.__hash__


class _List(_Container, MutableSequence[Item], Generic[Item]):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self._items = []
        self.extend(items or ())

    def _keyed(self) -> Iterable[tuple[object, Any]]:
        return enumerate(self._items)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        self._items[index] = _checked(self._kind, item)

    def __delitem__(self, index: Any) -> None:
        del self._items[index]

    def __iter__(self) -> Iterator[Item]:
        yield from self._items

    def insert(self, index: int, value: Item) -> None:
        self._items.insert(index, _checked(self._kind, value))


class _Dict(_Container, MutableMapping[str, Item], Generic[Item]):
    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self._items = {}
        self.update(items or ())

    def _keyed(self) -> Iterable[tuple[object, Any]]:
        return list(self._items.items())

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __getattr__(self, key: str) -> Any:
        if key not in vars(self).get("_items", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute or key {key!r}")
        return self._items[key]

    def __setattr__(self, key: str, value: Any) -> None:
        if key in vars(self).get("_items", ()):
            self[key] = value
        else:
            super().__setattr__(key, value)

    def __setitem__(self, key: str, item: Item) -> None:
        self._items[key] = _checked(self._kind, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        yield from self._items


class ModuleList(_List[Module]):
    """A list of modules."""

    _kind = Module


class ParameterList(_List[Parameter]):
    """A list of parameters."""

    _kind = Parameter


class ModuleDict(_Dict[Module]):
    """A dict of modules, whose keys are also attributes."""

    _kind = Module


class ParameterDict(_Dict[Parameter]):
    """A dict of parameters, whose keys are also attributes."""

    _kind = Parameter


class Sequential(Module):
    """Calls each module on the result of the one before. They are named by their places, or by a dict's keys."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named = modules[0].items() if len(modules) == 1 and isinstance(modules[0], dict) else enumerate(modules)
        for name, module in named:
            self.add_module(str(name), _checked(Module, module))

    def _layers(self) -> dict[str, Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Module)}

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input

    def append(self, module: Module) -> Sequential:
        self.add_module(str(len(self)), _checked(Module, module))
        return self

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers().values())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        layers = list(self._layers().items())
        return Sequential(dict(layers[index])) if isinstance(index, slice) else layers[index][1]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(list(self._layers())[index], _checked(Module, module))


export_definitions(globals())

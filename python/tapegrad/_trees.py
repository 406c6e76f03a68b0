"""Nested tuples, lists and dicts, which transforms take and return. What is not one of those is a leaf."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._tensor import Tensor


def children_of(tree: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(tree, dict):
        return list(tree.items())
    return list(enumerate(tree)) if isinstance(tree, tuple | list) else None


def _rebuilt(tree: Any, children: list[Any]) -> Any:
    if isinstance(tree, dict):
        # A copy keeps the class, and a defaultdict's factory.
        rebuilt = copy.copy(tree)
        rebuilt.update(zip(tree, children, strict=True))
        return rebuilt
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """The same structure, with `function` of each tensor and its counterparts in `others`. Other leaves stay."""
    return _map(function, tree, others, "")


def _map(function: Callable[..., Any], tree: Any, others: Sequence[Any], path: str) -> Any:
    children = children_of(tree)
    if children is None:
        return function(tree, *others) if isinstance(tree, Tensor) else tree
    for other in others:
        keys = [key for key, _ in children]
        if (theirs := children_of(other)) is None or {key for key, _ in theirs} != set(keys):
            found = type(other).__name__ if theirs is None else [key for key, _ in theirs]
            raise ValueError(f"the structures differ{path and ' at '}{path}: one has the keys {keys}, and one {found}")
    mapped = [_map(function, child, [other[key] for other in others], f"{path}[{key!r}]") for key, child in children]
    return _rebuilt(tree, mapped)


def all_leaves(tree: Any) -> Iterator[Any]:
    children = children_of(tree)
    if children is None:
        yield tree
    for _, child in children or ():
        yield from all_leaves(child)


def tree_leaves(tree: Any) -> list[Tensor]:
    """The tensors, in order."""
    return [leaf for leaf in all_leaves(tree) if isinstance(leaf, Tensor)]


def expect_no_arrays(op: str, tree: Any) -> None:
    """Another library's array would silently be taken for a constant."""
    for leaf in all_leaves(tree):
        if hasattr(leaf, "__dlpack__") and not isinstance(leaf, Tensor):
            raise TypeError(f"{op}: needs tensors, not {type(leaf).__name__}; convert it with tapegrad.asarray")


def with_leaves(tree: Any, tensors: Sequence[Any]) -> Any:
    """`tree`, with these in place of its tensors."""
    remaining = iter(tensors)
    return tree_map(lambda _: next(remaining), tree)


def leaves_like(like: Any, tree: Any) -> list[Any]:
    """What `tree` has where `like` has tensors, whatever the order of its dicts."""
    found: list[Any] = []
    tree_map(lambda _, own: found.append(own), like, tree)
    return found


def skeleton(tree: Any) -> Any:
    """The structure, without the tensors' memory or history."""
    return tree_map(lambda _: _PLACEHOLDER, tree)


_PLACEHOLDER = object.__new__(Tensor)

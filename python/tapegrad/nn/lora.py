"""Low-rank adapters on the `Linear` layers of any module, a published model's included."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from .._bound import primitive
from ._dense import Linear
from ._module import Module, Parameter

if TYPE_CHECKING:
    from .._types import Path

__all__ = ["attach", "load_peft", "merge", "save_peft"]


@contextlib.contextmanager
def _adaptable(model: Module) -> Iterator[None]:
    """Gives each `Linear` a twin in Rust, and afterwards keeps those that have an adapter."""
    layers = [
        module for module in model.modules() if isinstance(module, Linear) and isinstance(module.weight, Parameter)
    ]
    try:
        for layer in layers:
            if layer._native is None:
                layer._native = primitive.new_linear(layer.weight, layer.bias)
                primitive.set_training([("", layer._native)], layer.training)
        yield
    finally:
        for layer in layers:
            if layer._native is not None and len(primitive.named_parameters(layer._native)) < 3:
                layer._native = None
        # Adapters of the same names may be other parameters now.
        for module in model.modules():
            known = vars(module).get("_native_tensors", {})
            current = dict(module._own_tensors())
            for name in [name for name in known if name not in current]:
                del known[name]


def attach(
    model: Module,
    rank: int,
    *,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: Sequence[str] | Callable[[str], bool] | None = None,
) -> None:
    """Freezes `model` and adds adapters, which change no output yet. `alpha` is the rank by default.

    `targets` picks layers by their paths, or as in PEFT by those paths' ends. By default it is all that are not tied.
    """
    if targets is not None and not callable(targets):
        ends = tuple(f".{end}" for end in ([targets] if isinstance(targets, str) else targets))
        return attach(model, rank, alpha=alpha, dropout=dropout, targets=lambda path: f".{path}".endswith(ends))
    with _adaptable(model):
        primitive.attach_lora(model._parts(), rank, alpha, dropout, targets, None)


def merge(model: Module) -> None:
    """Adds each adapter's product to its layer's weight, and removes it. What was frozen stays so."""
    with _adaptable(model):
        primitive.merge_lora(model._parts())


def save_peft(model: Module, folder: Path) -> None:
    """Saves the adapters, and whatever else is trained, as a folder that PEFT loads."""
    with _adaptable(model):
        primitive.save_peft(model._parts(), folder)


def load_peft(model: Module, folder: Path) -> None:
    """Adds the adapters of a PEFT folder, or on an error none."""
    with _adaptable(model):
        primitive.load_peft(model._parts(), folder, None)

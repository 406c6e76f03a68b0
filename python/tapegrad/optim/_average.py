"""Averages of a model's weights over its steps."""

import copy
from typing import Any, Generic, TypeVar

from .._bound import primitive
from .._files import Stateful
from .._tensor import Tensor
from ..nn import Module

Model = TypeVar("Model", bound=Module)


class WeightAverage(Stateful, Generic[Model]):
    """An average of `model` in a copy of it, `module`. Each update keeps `decay` of it, or else all count equally."""

    def __init__(self, model: Model, decay: float | None = None) -> None:
        self.module = copy.deepcopy(model)
        self._native, counterparts = primitive.weight_average(model._parts(), decay)
        for (path, part), counterpart in zip(self.module._parts(), counterparts, strict=True):
            if isinstance(part, Tensor):
                part._handle = counterpart
            else:
                self.module.get_submodule(path)._adopt(counterpart)

    def update(self) -> None:
        """Call it after each step."""
        primitive.update_average(self._native)

    def _state(self) -> dict[str, Any]:
        return {"": self._native}

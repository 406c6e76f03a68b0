"""Averages of a model's weights over its steps."""

import copy
from typing import Generic, TypeVar

from .._bound import primitive
from .._core import Object
from .._files import Native
from .._tensor import Tensor
from ..nn import Module

Model = TypeVar("Model", bound=Module)


class WeightAverage(Native, Generic[Model]):
    """An average of `model` in a copy of it, `module`. Each update keeps `decay` of it, or else all count equally."""

    def __init__(self, model: Model, decay: float | None = None) -> None:
        self.module, self._model, self._decay = copy.deepcopy(model), model, decay
        self._native = self._build()

    def _build(self) -> Object:
        native, counterparts = primitive.weight_average(self._model._parts(), self._decay)
        for (path, part), counterpart in zip(self.module._parts(), counterparts, strict=True):
            if isinstance(part, Tensor):
                part._handle = counterpart
            else:
                self.module.get_submodule(path)._adopt(counterpart)
        return native

    def update(self) -> None:
        """Call it after each step."""
        primitive.update_average(self._native)

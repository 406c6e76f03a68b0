"""Teaches einops about tensors, if it is installed. It finds its back ends among the subclasses of one class."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ._arrays import asarray
from ._bound import tensor as ops
from ._ops.products import einsum
from ._tensor import Tensor

with contextlib.suppress(ImportError):
    from einops._backends import AbstractBackend

    class Backend(AbstractBackend):
        framework_name = "tapegrad"

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def from_numpy(self, x: Any) -> Tensor:
            return asarray(x)

        def to_numpy(self, x: Tensor) -> Any:
            return x.numpy()

        def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
            return x.permute(axes)

        def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Any:
            return getattr(x, {"min": "amin", "max": "amax"}.get(operation, operation))(axes)

        def stack_on_zeroth_dimension(self, tensors: Sequence[Tensor]) -> Tensor:
            return ops.stack(tensors)

        def add_axis(self, x: Tensor, new_position: int) -> Tensor:
            return x.unsqueeze(new_position)

        def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
            return x.repeat(repeats)

        def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
            return ops.cat(tensors, axis)

        def is_float_type(self, x: Tensor) -> bool:
            return x.dtype.is_floating_point

        def einsum(self, pattern: str, *x: Tensor) -> Tensor:
            return einsum(pattern, *x)

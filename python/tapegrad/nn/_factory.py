"""Making a layer's first parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import _dtypes
from .._bound import tensor as ops
from ._module import Parameter

if TYPE_CHECKING:
    from .._types import DeviceLike, Ints


class Factory(NamedTuple):
    device: DeviceLike | None
    dtype: _dtypes.dtype | None

    def uniform(self, shape: Sequence[int], fan_in: float) -> Parameter:
        """Within ±1/√`fan_in`."""
        bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0.0
        return Parameter(ops.zeros(shape, dtype=self.dtype, device=self.device).uniform_(-bound, bound))

    def full(self, shape: Ints, value: float) -> Parameter:
        return Parameter(ops.full(shape, float(value), dtype=self.dtype, device=self.device))

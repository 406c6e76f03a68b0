"""What all distributions have."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from .. import _arrays, _devices
from .._bound import primitive
from .._generators import Generator
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._core import Object
    from .._types import Ints


def as_tensors(*values: Any) -> list[Tensor]:
    """Numbers and arrays take the device of the tensors among them, and numbers their float dtype too."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    device, dtype = (
        (None, None) if like is None else (like.device, like.dtype if like.dtype.is_floating_point else None)
    )
    return [
        value if isinstance(value, Tensor) else _arrays.asarray(value, dtype=dtype, device=device) for value in values
    ]


class Distribution:
    """A batch of distributions. For a family of your own, write `log_prob`, and `rsample` or `sample`."""

    has_rsample = False

    def __init__(self, batch_shape: tuple[int, ...] = (), event_shape: tuple[int, ...] = ()) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)

    def sample(self, sample_shape: Ints = (), *, generator: Generator | None = None) -> Tensor:
        """Draws `[*sample_shape, *batch_shape, *event_shape]`, as constants to every derivative."""
        return self.rsample(sample_shape, **{"generator": generator} if generator else {}).detach()

    def rsample(self, sample_shape: Ints = (), *, generator: Generator | None = None) -> Tensor:
        """`sample`, with derivatives by the parameters."""
        raise ValueError(f"rsample: no gradient can pass through the draws of {type(self).__name__}; use sample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the probability of `value`."""
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    @property
    def _device(self) -> _devices.device:
        tensors = (value for value in vars(self).values() if isinstance(value, Tensor))
        return next((tensor.device for tensor in tensors), None) or _devices.get_default_device()

    def _build(self) -> Object:
        """Its twin in Rust. Each use makes one, so that it sees the parameters' current values."""
        return primitive.distribution_in_python(self._answer, self.batch_shape, self.event_shape, self.has_rsample)

    def _answer(self, method: str, *arguments: Any) -> Any:
        if method != "draw":
            found = getattr(self, method)
            return found(*arguments) if callable(found) else found
        draw = self.rsample if self.has_rsample else self.sample
        generator = Generator()
        shape, generator._native = arguments
        takes_generator = "generator" in inspect.signature(draw).parameters
        return draw(shape, generator=generator) if takes_generator else draw(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


class Builtin(Distribution):
    """One whose code is in Rust."""

    def __init__(self) -> None:
        self.batch_shape, self.event_shape, self.has_rsample = primitive.describe_distribution(self._build())

    def sample(self, sample_shape: Ints = (), *, generator: Generator | None = None) -> Tensor:
        return primitive.draw(self._build(), sample_shape, self._device, generator).detach()

    def rsample(self, sample_shape: Ints = (), *, generator: Generator | None = None) -> Tensor:
        if not self.has_rsample:
            return super().rsample()
        return primitive.draw(self._build(), sample_shape, self._device, generator)

    def log_prob(self, value: Tensor | float) -> Tensor:
        value = value if isinstance(value, Tensor) else _arrays.asarray(value, device=self._device)
        return primitive.log_prob(self._build(), value)

    def entropy(self) -> Tensor:
        return primitive.entropy(self._build())

    @property
    def mean(self) -> Tensor:
        return primitive.distribution_mean(self._build())

    @property
    def variance(self) -> Tensor:
        return primitive.distribution_variance(self._build())

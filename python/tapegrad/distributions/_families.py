"""The families, and those that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .. import _devices
from .._bound import primitive
from .._exports import export_definitions
from .._generators import Generator
from .._tensor import Tensor
from ._base import Builtin, Distribution, as_tensors
from ._transforms import ComposeTransform, Transform

if TYPE_CHECKING:
    from .._core import Object
    from .._types import Ints

    Value = Tensor | float


class _Family(Builtin):
    """Its parameters become attributes. Of those in `forms`, exactly one is given."""

    # The class that Rust knows, whatever a user's subclass is called.
    _name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls._name = cls.__name__

    def __init__(self, forms: dict[str, Any] | None = None, **parameters: Any) -> None:
        given = {name: value for name, value in (forms or {}).items() if value is not None}
        if forms and len(given) != 1:
            raise ValueError(f"{self._name}: needs exactly one of {' and '.join(forms)}")
        self._family, self._keys = " ".join([self._name, *given]), [*parameters, *(f"_{name}" for name in given)]
        vars(self).update(zip(self._keys, as_tensors(*parameters.values(), *given.values()), strict=True))
        super().__init__()

    def _build(self) -> Object:
        return primitive.distribution(self._family, [vars(self)[key] for key in self._keys])


class _LocationScale(_Family):
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Value, scale: Value) -> None:
        super().__init__(loc=loc, scale=scale)


class Normal(_LocationScale):
    """The normal distribution."""

    def cdf(self, value: Tensor) -> Tensor:
        return primitive.normal_cdf(self._build(), value, False)

    def icdf(self, value: Tensor) -> Tensor:
        return primitive.normal_cdf(self._build(), value, True)


class LogNormal(_LocationScale):
    """The exponential of a normal value."""


class Laplace(_LocationScale):
    """The double exponential distribution."""


class StudentT(_Family):
    """Student's t, with `df` degrees of freedom."""

    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Value, loc: Value = 0.0, scale: Value = 1.0) -> None:
        super().__init__(df=df, loc=loc, scale=scale)


class Uniform(_Family):
    """From `low` up to `high`."""

    low: Tensor
    high: Tensor

    def __init__(self, low: Value, high: Value) -> None:
        super().__init__(low=low, high=high)


class _Rate(_Family):
    rate: Tensor

    def __init__(self, rate: Value) -> None:
        super().__init__(rate=rate)


class Exponential(_Rate):
    """The wait for an event that comes at `rate`."""


class Poisson(_Rate):
    """The count of events that come at `rate`."""


class Gamma(_Family):
    """The gamma distribution."""

    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Value, rate: Value) -> None:
        super().__init__(concentration=concentration, rate=rate)


class Beta(_Family):
    """Over (0, 1). `concentration1` draws it towards 1."""

    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Value, concentration0: Value) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0)


class Dirichlet(_Family):
    """Over vectors of probabilities, along the last axis."""

    concentration: Tensor

    def __init__(self, concentration: Tensor) -> None:
        super().__init__(concentration=concentration)


class _Discrete(_Family):
    def __init__(self, probs: Value | None = None, logits: Value | None = None) -> None:
        super().__init__({"probs": probs, "logits": logits})

    @property
    def probs(self) -> Tensor:
        return primitive.parameter_forms(self._build())[0]

    @property
    def logits(self) -> Tensor:
        return primitive.parameter_forms(self._build())[1]


class Bernoulli(_Discrete):
    """1 or 0."""


class Categorical(_Discrete):
    """A position along the last axis."""


class _Relaxed(_Family):
    temperature: Tensor

    def __init__(self, temperature: Value, probs: Value | None = None, logits: Value | None = None) -> None:
        super().__init__({"probs": probs, "logits": logits}, temperature=temperature)


class RelaxedBernoulli(_Relaxed):
    """Over (0, 1), and nearer to a `Bernoulli` as `temperature` falls."""


class RelaxedOneHotCategorical(_Relaxed):
    """Over vectors of probabilities, and nearer to one-hot ones as `temperature` falls."""


class MultivariateNormal(_Family):
    """Over vectors, given their covariance, its inverse or its Cholesky factor."""

    loc: Tensor

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        super().__init__(forms, loc=loc)

    @property
    def covariance_matrix(self) -> Tensor:
        return primitive.parameter_forms(self._build())[0]

    @property
    def scale_tril(self) -> Tensor:
        return primitive.parameter_forms(self._build())[1]


def _twin(distribution: Distribution) -> Object:
    """A subclass that overrides a method must be asked for it."""
    if not isinstance(distribution, Distribution):
        raise TypeError(f"needs a Distribution, not {type(distribution).__name__}")
    methods = ("log_prob", "sample", "rsample", "entropy", "mean", "variance")
    is_plain = all(getattr(type(distribution), name) is getattr(Builtin, name) for name in methods)
    return distribution._build() if is_plain else Distribution._build(distribution)


class _Derived(Builtin):
    base_dist: Distribution

    @property
    def _device(self) -> _devices.device:
        return self.base_dist._device


class Independent(_Derived):
    """Takes the last axes of a batch as a part of each event."""

    def __init__(self, base_distribution: Distribution, reinterpreted_batch_ndims: int) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        super().__init__()

    def _build(self) -> Object:
        return primitive.independent(_twin(self.base_dist), self.reinterpreted_batch_ndims)


class MixtureSameFamily(_Derived):
    """A mixture of the components along the last axis of their batch."""

    def __init__(self, mixture_distribution: Categorical, component_distribution: Distribution) -> None:
        self.base_dist = self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution
        super().__init__()

    def _build(self) -> Object:
        return primitive.mixture(_twin(self.mixture_distribution), _twin(self.component_distribution))


class TransformedDistribution(_Derived):
    """The distribution of what `transforms` make of another's draws, as in a normalising flow."""

    def __init__(self, base_distribution: Distribution, transforms: Transform | Sequence[Transform]) -> None:
        self.base_dist = base_distribution
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        super().__init__()

    def _build(self) -> Object:
        return primitive.transformed(_twin(self.base_dist), ComposeTransform(self.transforms)._build())

    def rsample_with_log_prob(
        self, sample_shape: Ints = (), *, generator: Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Draws and their `log_prob`, which needs no inverse."""
        return primitive.rsample_with_log_prob(self._build(), sample_shape, self._device, generator)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q), for families that have a closed form of it."""
    if isinstance(p, Independent) and isinstance(q, Independent) and p.event_shape == q.event_shape:
        if (axes := p.reinterpreted_batch_ndims) == q.reinterpreted_batch_ndims:
            return kl_divergence(p.base_dist, q.base_dist).sum(range(-axes, 0))
    if (divergence := primitive.kl_divergence(_twin(p), _twin(q))) is None:
        raise NotImplementedError(f"the divergence of {p} from {q} has no closed form here; estimate it from samples")
    return divergence


export_definitions(globals())

"""The optimizers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _hints
from .._bound import primitive
from .._exports import export_definitions
from .._files import Native
from .._gradients import Gradients
from .._tensor import Tensor
from ..nn._module import Module, parts_of

if TYPE_CHECKING:
    from .._core import Object

    Params = Module | Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Module):
        return list(params.parameters())
    return [params] if isinstance(params, Tensor) else list(params)


class Optimizer(Native):
    """What the optimizers share. One of your own needs no base class: change each parameter under `no_grad`."""

    zero_grad = _hints.absent(_hints.NOTHING_TO_ZERO)
    param_groups = _hints.absent("the learning rate is `optimizer.lr`, which can be set")

    # What a schedule has cycled it to.
    _momentum: float | None = None
    _beta2 = 0.0

    def _start(
        self, make: Callable[..., Object], params: Params, common: tuple[float, float, bool], *options: Any
    ) -> None:
        """`common` is the learning rate, the weight decay, and whether halves have master weights."""
        given: Any = params if isinstance(params, Module | Tensor) else list(params)
        self._groups: list[dict[str, Any]] = []
        if isinstance(given, list) and given and all(isinstance(group, Mapping) for group in given):
            self._groups = [{"lr": common[0], **group, "params": _listed(group["params"])} for group in given]
            if unknown := set().union(*self._groups) - {"params", "lr", "weight_decay"}:
                raise ValueError(f"a group has its own 'lr' and 'weight_decay', but not {min(unknown)!r}")
            given = [parameter for group in self._groups for parameter in group["params"]]
        rates = [group["lr"] for group in self._groups] or [common[0]]
        self._initial_lr = next(filter(None, rates), 0.0)
        self._scales = [rate / self._initial_lr if self._initial_lr else 1.0 for rate in rates]
        self._make, self._params, self._options = make, given, (common[1:], options)
        if not parts_of(given):
            raise ValueError(f"{type(self).__name__}: there are no parameters to step")
        self._native = self._build()

    def _build(self) -> Object:
        groups = [
            ([part for _, part in parts_of(group["params"])], scale, group.get("weight_decay"))
            for group, scale in zip(self._groups, self._scales, strict=False)
        ]
        common, options = self._options
        native = self._make((parts_of(self._params), groups, (self._initial_lr, *common)), *options)
        if self._momentum is not None:
            primitive.set_momentum(native, self._momentum, self._beta2)
        return native

    @property
    def lr(self) -> float:
        """The learning rate, or that of the first group that has one. The other groups keep their ratios to it.

        A schedule that is made later starts from the rate that is set here.
        """
        return primitive.lr(self._native)

    @lr.setter
    def lr(self, lr: float) -> None:
        primitive.set_lr(self._native, lr)
        self._initial_lr = lr

    def step(self, gradients: Gradients) -> None:
        """Updates each parameter that has a gradient, and starts all pending work without waiting for it.

        If a gradient depends on a fault, nothing changes, and the next read that depends on the parameters says so.
        """
        if not isinstance(gradients, Gradients):
            raise TypeError(f"step: needs the Gradients that backward() returned, not {type(gradients).__name__}")
        primitive.step(self._native, gradients._native)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(lr={self.lr})"


class SGD(Optimizer):
    """Gradient descent, with any momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.sgd, params, (lr, weight_decay, master_weights), momentum, nesterov)


class _WithBetas(Optimizer):
    def _start(
        self, make: Callable[..., Object], params: Params, common: tuple[float, float, bool], *options: Any
    ) -> None:
        super()._start(make, params, common, *options)
        self._beta2 = options[0][1]


class Adam(_WithBetas):
    """Adam, whose weight decay is a part of the gradient."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.adam, params, (lr, weight_decay, master_weights), betas, eps)


class AdamW(_WithBetas):
    """Adam, whose weight decay acts on the parameters directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.adamw, params, (lr, weight_decay, master_weights), betas, eps)


class RAdam(_WithBetas):
    """Adam, with its variance rectified in place of a warm-up."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.radam, params, (lr, weight_decay, master_weights), betas, eps, decoupled_weight_decay)


class NAdam(_WithBetas):
    """Adam, with Nesterov's momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(
            primitive.nadam,
            params,
            (lr, weight_decay, master_weights),
            betas,
            eps,
            momentum_decay,
            decoupled_weight_decay,
        )


class Lion(_WithBetas):
    """Steps by the sign of a mean of the gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.lion, params, (lr, weight_decay, master_weights), betas)


class Adagrad(Optimizer):
    """Divides by the root of the sum of all squared gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(
            primitive.adagrad, params, (lr, weight_decay, master_weights), lr_decay, initial_accumulator_value, eps
        )


class Adafactor(Optimizer):
    """Keeps the mean squares of a matrix by its rows and its columns."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float, float] | None = None,
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.adafactor, params, (lr, weight_decay, master_weights), beta2_decay, eps, d)


class RMSprop(Optimizer):
    """Divides by the root of a running mean of the squared gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        master_weights: bool = True,
    ) -> None:
        self._start(primitive.rmsprop, params, (lr, weight_decay, master_weights), alpha, eps, momentum, centered)


class Muon(Optimizer):
    """Orthogonalises the momentum. It takes matrices alone."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        *,
        ns_steps: int = 5,
        match_rms_adamw: bool = False,
        master_weights: bool = True,
    ) -> None:
        self._start(
            primitive.muon, params, (lr, weight_decay, master_weights), momentum, nesterov, ns_steps, match_rms_adamw
        )


class LBFGSProgress(NamedTuple):
    loss: float
    largest_gradient: float
    iterations: int


class LBFGS(Native):
    """A quasi-Newton method, whose line search always seeks the strong Wolfe conditions."""

    def __init__(
        self,
        params: Module | Iterable[Tensor],
        lr: float = 1.0,
        max_iter: int = 20,
        *,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
    ) -> None:
        self._params = params if isinstance(params, Module) else _listed(params)
        self._options = lr, max_iter, tolerance_grad, tolerance_change, history_size
        self._native = self._build()

    def _build(self) -> Object:
        return primitive.lbfgs(parts_of(self._params), *self._options)

    def step(self, closure: Callable[[], Tensor]) -> LBFGSProgress:
        """Runs up to `max_iter` line searches. `closure` returns the loss, and does not call `backward`."""
        return LBFGSProgress(*primitive.lbfgs_step(self._native, closure))


export_definitions(globals())

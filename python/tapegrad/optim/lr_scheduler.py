"""Schedules, as in `torch.optim.lr_scheduler`. Each sets its optimizer's rate at once, and again at each `step`.

Most take `warmup_steps`, over which the rate first rises. A number of steps or a milestone counts those too. Each
rate follows from the optimizer's first one and the step alone, so of two schedules the one that stepped last counts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat

from .._bound import primitive
from .._core import Object
from .._exports import export_definitions
from .._files import Native, Stateful
from ._optimizers import SGD, Muon, Optimizer, RMSprop, _WithBetas


def _rates(optimizer: Optimizer) -> list[float]:
    return [optimizer.lr * scale for scale in optimizer._scales]


def _for_all_groups(optimizer: Optimizer, name: str, rate: float) -> float:
    """PyTorch would give each group this rate, where we keep their ratios."""
    if rate and len(set(optimizer._scales)) > 1:
        raise ValueError(f"{name} cannot hold for groups of unequal rates, which keep their ratios; use a LambdaLR")
    return rate


class LRScheduler(Stateful):
    """Subclass it, and write `lr_at`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.base_lr, self.last_epoch = optimizer, optimizer._initial_lr, 0
        self._apply()

    def lr_at(self, step: int) -> float:
        """The rate of a step. The first is step 0."""
        raise NotImplementedError

    def step(self) -> None:
        self.last_epoch += 1
        self._apply()

    def get_last_lr(self) -> list[float]:
        return _rates(self.optimizer)

    def _apply(self) -> None:
        primitive.set_lr(self.optimizer._native, self.lr_at(self.last_epoch))

    def _state(self) -> dict[str, Any]:
        return {"step": self.last_epoch}

    def _restored(self, values: dict[str, Any]) -> None:
        self.last_epoch = values["step"]
        self._apply()


class _Builtin(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedule: Callable[..., float], *settings: Any) -> None:
        self._schedule, self._settings = schedule, settings
        super().__init__(optimizer)

    def lr_at(self, step: int) -> float:
        return self._schedule(self.base_lr, *self._settings, step)


class StepLR(_Builtin):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, warmup_steps: int = 0) -> None:
        super().__init__(optimizer, primitive.step_lr, step_size, gamma, warmup_steps)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, *, warmup_steps: int = 0) -> None:
        super().__init__(optimizer, 1, gamma, warmup_steps=warmup_steps)


class MultiStepLR(_Builtin):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, *, warmup_steps: int = 0
    ) -> None:
        super().__init__(optimizer, primitive.multi_step_lr, sorted(milestones), gamma, warmup_steps)


class PolynomialLR(_Builtin):
    """Falls to `min_lr` over `total_iters` steps: along a line, unless there is another `power`."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_iters: int = 5,
        power: float = 1.0,
        *,
        min_lr: float = 0.0,
        warmup_steps: int = 0,
    ) -> None:
        min_lr = _for_all_groups(optimizer, "min_lr", min_lr)
        super().__init__(optimizer, primitive.polynomial_lr, total_iters, power, min_lr, warmup_steps)


class CosineAnnealingLR(_Builtin):
    """Falls along half a cosine to `eta_min` at step `T_max`, and stays there."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup_steps: int = 0) -> None:
        eta_min = _for_all_groups(optimizer, "eta_min", eta_min)
        super().__init__(optimizer, primitive.cosine_lr, T_max, eta_min, warmup_steps)


class CosineAnnealingWarmRestarts(_Builtin):
    """Half cosines, of which the first takes `T_0` steps, and each further one `T_mult` times as many."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, *, warmup_steps: int = 0
    ) -> None:
        eta_min = _for_all_groups(optimizer, "eta_min", eta_min)
        super().__init__(optimizer, primitive.restarting_lr, T_0, T_mult, eta_min, warmup_steps)


class LinearLR(LRScheduler):
    """Moves the rate's factor along a line from `start_factor` to `end_factor`, over `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        if total_iters < 1:
            raise ValueError(f"LinearLR: total_iters must be at least 1, but is {total_iters}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def lr_at(self, step: int) -> float:
        progress = min(step / self.total_iters, 1)
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * progress)


class LambdaLR(LRScheduler):
    """Multiplies the first rate by `lr_lambda(step)`."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def lr_at(self, step: int) -> float:
        return self.base_lr * self.lr_lambda(step)


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and then falls far below the start, while the momentum or the first beta does the reverse."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        if not steps or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "OneCycleLR: needs total_steps, or epochs and steps_per_epoch, and the strategy 'cos' or 'linear'"
            )
        if cycle_momentum and not isinstance(optimizer, SGD | RMSprop | Muon | _WithBetas):
            raise ValueError(f"OneCycleLR: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False")
        max_lr = _for_all_groups(optimizer, "max_lr", max_lr)
        divisors, momenta = (div_factor, final_div_factor), (base_momentum, max_momentum)
        self._settings = max_lr, steps, pct_start, anneal_strategy == "linear", divisors, momenta
        self.cycle_momentum = cycle_momentum
        super().__init__(optimizer)

    def lr_at(self, step: int) -> float:
        return primitive.one_cycle(*self._settings, step)[0]

    def _apply(self) -> None:
        super()._apply()
        if self.cycle_momentum:
            _, momentum = primitive.one_cycle(*self._settings, self.last_epoch)
            primitive.set_momentum(self.optimizer._native, momentum, self.optimizer._beta2)
            self.optimizer._momentum = momentum


class ReduceLROnPlateau(Native):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError("ReduceLROnPlateau: mode is 'min' or 'max', and threshold_mode 'rel' or 'abs'")
        self.optimizer, self.min_lr = optimizer, _for_all_groups(optimizer, "min_lr", min_lr)
        self._options = (
            optimizer.lr,
            mode == "max",
            factor,
            patience,
            threshold,
            threshold_mode == "abs",
            cooldown,
            min_lr,
        )
        self._native = self._build()

    def _build(self) -> Object:
        return primitive.plateau(*self._options)

    def step(self, metrics: SupportsFloat) -> None:
        before = primitive.lr(self._native)
        if (after := primitive.plateau_step(self._native, float(metrics))) < before:
            # By the ratio, since something else may have set the optimizer's rate.
            primitive.set_lr(self.optimizer._native, max(self.optimizer.lr * after / before, self.min_lr))

    def get_last_lr(self) -> list[float]:
        return _rates(self.optimizer)


export_definitions(globals())

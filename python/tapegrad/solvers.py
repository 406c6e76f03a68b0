"""Solvers with derivatives. States and `params` are tensors, or nested tuples, lists and dicts of them.

Where a solver takes `params`, every tensor that has history must come through those, and not be captured.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ._bound import primitive
from ._tensor import Tensor
from ._trees import leaves_like, skeleton, tree_leaves, with_leaves

__all__ = ["conjugate_gradient", "fixed_point", "odeint", "odeint_adjoint", "root"]

Function = Callable[..., Any]


def _implicitly(solver: str, function: Function, x: Any, params: Any, rtol: float | None, max_iter: int | None) -> Any:
    state, others = skeleton(x), skeleton(params)

    def on_leaves(own: list[Tensor], given: list[Tensor]) -> list[Tensor]:
        return leaves_like(state, function(with_leaves(state, own), with_leaves(others, given)))

    leaves = primitive.solve_implicitly(solver, on_leaves, tree_leaves(x), tree_leaves(params), rtol, max_iter)
    return with_leaves(state, leaves)


def root(
    residual: Function, solution: Any, params: Any, *, rtol: float | None = None, max_iter: int | None = None
) -> Any:
    """`solution`, at which `residual(solution, params)` is zero, with the derivatives by `params` that this implies."""
    return _implicitly("root", residual, solution, params, rtol, max_iter)


def fixed_point(
    function: Function, solution: Any, params: Any, *, rtol: float | None = None, max_iter: int | None = None
) -> Any:
    """`solution`, which equals `function(solution, params)`, with the derivatives by `params` that this implies."""
    return _implicitly("fixed_point", function, solution, params, rtol, max_iter)


def conjugate_gradient(
    operator: Function, b: Any, params: Any = (), *, rtol: float | None = None, max_iter: int | None = None
) -> Any:
    """The x with `operator(x, params) == b`, for an operator that is linear in x, symmetric and positive definite."""
    return _implicitly("conjugate_gradient", operator, b, params, rtol, max_iter)


def _integrate(dynamics: Function, y0: Any, times: Any, params: Any, options: tuple[Any, ...]) -> Any:
    state, others = skeleton(y0), skeleton(params)

    def on_leaves(time: float, y: list[Tensor], given: list[Tensor]) -> list[Tensor]:
        further = () if others is None else (with_leaves(others, given),)
        return leaves_like(state, dynamics(time, with_leaves(state, y), *further))

    if getattr(times, "requires_grad", False):
        raise TypeError("odeint: the times get no gradient, so detach them")
    instants = times.tolist() if hasattr(times, "tolist") else list(times)
    given = None if params is None else tree_leaves(params)
    return with_leaves(state, primitive.odeint(on_leaves, tree_leaves(y0), instants, given, *options))


def odeint(
    dynamics: Function,
    y0: Any,
    times: Sequence[float] | Tensor,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_step_size: float | None = None,
    max_steps: int | None = None,
) -> Any:
    """The solution of dy/dt = `dynamics(t, y)` at each of `times`, along a new first axis. Its steps are recorded."""
    return _integrate(dynamics, y0, times, None, (rtol, atol, max_step_size, max_steps))


def odeint_adjoint(
    dynamics: Function,
    y0: Any,
    times: Sequence[float] | Tensor,
    params: Any = (),
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_step_size: float | None = None,
    max_steps: int | None = None,
) -> Any:
    """`odeint` of `dynamics(t, y, params)`, whose gradient solves another equation backwards, in constant memory."""
    return _integrate(dynamics, y0, times, params, (rtol, atol, max_step_size, max_steps))

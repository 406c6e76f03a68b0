"""Derivatives of your own, and tools that check derivatives. The transforms are in `tapegrad` itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _hints
from ._bound import primitive
from ._bound import tensor as ops
from ._gradients import Gradients
from ._ops._arguments import as_list
from ._tensor import Tensor
from ._transforms import called_within
from ._trees import expect_no_arrays, leaves_like, skeleton, tree_leaves, with_leaves

if TYPE_CHECKING:
    from .nn import Module

__all__ = ["CustomOp", "detect_anomalies", "gradcheck", "grad", "to_dot"]

Result = TypeVar("Result")
Rule = TypeVar("Rule", bound=Callable[[Any, Any, Any], Any])


class CustomOp:
    """A function with derivatives that you give it. Use it as a decorator, and its methods as two more.

    The function sees its positional arguments without their history, so it may loop, read values and launch kernels.
    A tensor with history must be among those, and not captured. With `takes_batches`, `vmap` gives the function
    and its rules whole batches, with the batch axes in front.
    """

    def __init__(self, function: Callable[..., Any], *, takes_batches: bool = False) -> None:
        functools.update_wrapper(self, function)
        self._function, self._takes_batches = function, takes_batches
        self._backward: Callable[..., Any] | None = None
        self._jvp: Callable[..., Any] | None = None

    def backward(self, rule: Rule) -> Rule:
        """Sets `rule(inputs, output, grad)`, which returns a tuple like `inputs`. `None` there stands for zeros."""
        self._backward = rule
        return rule

    def jvp(self, rule: Rule) -> Rule:
        """Sets `rule(inputs, output, tangents)`, which returns the output's tangent."""
        self._jvp = rule
        return rule

    def __call__(self, *args: Any) -> Any:
        # The tape keeps these closures, so they must hold no tensor.
        inputs, function, backward, jvp = skeleton(args), self._function, self._backward, self._jvp
        name = getattr(function, "__name__", "custom op")
        output: Any = None

        def forward(x: list[Tensor]) -> list[Tensor]:
            nonlocal output
            result = function(*with_leaves(inputs, x))
            expect_no_arrays(name, result)
            output = skeleton(result)
            return tree_leaves(result)

        def pull_back(x: list[Tensor], y: list[Tensor], grads: list[Tensor]) -> list[Tensor]:
            assert backward
            result = backward(with_leaves(inputs, x), with_leaves(output, y), with_leaves(output, grads))
            return _or_zeros(leaves_like(inputs, (result,) if isinstance(result, Tensor) else result), x)

        def push_forward(x: list[Tensor], y: list[Tensor], tangents: list[Tensor]) -> list[Tensor]:
            assert jvp
            result = jvp(with_leaves(inputs, x), with_leaves(output, y), with_leaves(inputs, tangents))
            return _or_zeros(leaves_like(output, result), y)

        rules = (backward and pull_back, jvp and push_forward)
        leaves = primitive.apply_custom(name, forward, *rules, self._takes_batches, tree_leaves(args))
        return with_leaves(output, leaves)


def _or_zeros(derivatives: list[Tensor | None], of: list[Tensor]) -> list[Tensor]:
    return [ops.zeros_like(like) if own is None else own for own, like in zip(derivatives, of, strict=True)]


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """PyTorch's `autograd.grad`: the gradients that `backward` gives for `inputs`, as a tuple."""
    results, variables = as_list(outputs), as_list(inputs)
    upstream = [None] * len(results) if grad_outputs is None else as_list(grad_outputs)
    tracked, gradients = [own for own in variables if own.requires_grad], Gradients()
    for place, (result, gradient) in enumerate(zip(results, upstream, strict=True), 1):
        retains = bool(retain_graph) or place < len(results)
        gradients += Tensor.backward(result, gradient, retains, create_graph, including=tracked)
    found = map(gradients.get if allow_unused else gradients.__getitem__, variables)
    # A parameter's gradient would hold all the others.
    return tuple(own if own is None else Tensor._holding(own._handle) for own in found)


def gradcheck(func: Callable[..., Tensor], inputs: Tensor | Sequence[Tensor]) -> bool:
    """Compares the gradients of `func(*inputs)` with central differences in float64, and raises if they disagree."""
    primitive.gradcheck(lambda leaves: func(*leaves), [inputs] if isinstance(inputs, Tensor) else inputs)
    return True


def detect_anomalies(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Calls `function`, and raises a `Fault` that names the first op to make a NaN or ∞, forward or backward."""
    return called_within(primitive.detect_anomalies, lambda: function(*args, **kwargs))


def to_dot(output: Tensor, module: Module | None = None) -> str:
    """The history of `output` as a Graphviz graph, with the names of the parameters of `module`."""
    return primitive.to_dot(output, [] if module is None else module._parts())


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        raise _hints.missing(__name__, name, {"Function": "decorate a function with CustomOp"})

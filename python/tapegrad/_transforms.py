"""Transforms of functions over nested tuples, lists and dicts of tensors, as in `torch.func`. They all nest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ._bound import primitive
from ._bound import tensor as ops
from ._contexts import Setting
from ._tensor import Tensor
from ._trees import all_leaves, children_of, expect_no_arrays, leaves_like, skeleton, tree_leaves, with_leaves

Function = Callable[..., Any]
Result = TypeVar("Result")


def _variables(op: str, tree: Any) -> list[Tensor]:
    """The tensors of `tree`. Any other leaf would silently get no derivative."""
    for leaf in all_leaves(tree):
        if not isinstance(leaf, Tensor | None):
            remedy = "use functional_call" if hasattr(leaf, "named_parameters") else "convert it with asarray"
            raise TypeError(f"{op}: only tensors have derivatives, not {type(leaf).__name__}; {remedy}")
    return tree_leaves(tree)


class _Call:
    """A function of some of its arguments, as one from a list of tensors to two more: its result's, and the rest."""

    def __init__(
        self, op: str, func: Function, args: Sequence[Any], kwargs: dict[str, Any], argnums: Any, has_aux: bool
    ) -> None:
        self.op, self.func, self.args, self.kwargs, self.has_aux = op, func, args, kwargs, has_aux
        self.is_single = isinstance(argnums, int)
        places = [argnums] if self.is_single else list(argnums)
        if not all(-len(args) <= place < len(args) for place in places):
            raise IndexError(f"{op}: argnums is {argnums}, but there are {len(args)} positional arguments")
        self.places = [place % len(args) for place in places]
        if len(set(self.places)) < len(places):
            raise ValueError(f"{op}: argnums {argnums} repeats an argument")
        self.chosen = tuple(args[place] for place in self.places)
        self.leaves = _variables(op, self.chosen)

    def __call__(self, leaves: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        args = list(self.args)
        for place, argument in zip(self.places, with_leaves(self.chosen, leaves), strict=True):
            args[place] = argument
        result = self.func(*args, **self.kwargs)
        if self.has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{self.op}: with has_aux the function must return a pair, not {type(result).__name__}")
        value, aux = result if self.has_aux else (result, None)
        self.value, self.aux = skeleton(value), skeleton(aux)
        return _variables(self.op, value), tree_leaves(aux)

    def scalar(self, leaves: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        value, aux = self(leaves)
        if not isinstance(self.value, Tensor):
            raise TypeError(f"{self.op}: the function must return one tensor; for more results, pass has_aux=True")
        return value[0], aux

    def like_arguments(self, leaves: list[Tensor]) -> Any:
        trees = with_leaves(self.chosen, leaves)
        return trees[0] if self.is_single else trees

    def and_aux(self, results: tuple[Any, ...], aux: list[Tensor]) -> Any:
        results += (with_leaves(self.aux, aux),) * self.has_aux
        return results if len(results) > 1 else results[0]


def value_and_grad(func: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Gives `(value, gradient)` from one run of `func`, or with `has_aux`, as in JAX, `((value, aux), gradient)`."""

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        call = _Call("grad", func, args, kwargs, argnums, has_aux)
        value, gradient, aux = primitive.value_and_grad(call.scalar, call.leaves)
        return call.and_aux((value,), aux), call.like_arguments(gradient)

    return transformed


def grad(func: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The gradient of `func`, whose result has one element, by the arguments `argnums`. It has their structure.

    With `has_aux`, `func` returns a pair, whose second part is passed on: the result is `(gradient, aux)`.
    """

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, gradient = value_and_grad(func, argnums, has_aux)(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return transformed


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Reverse mode: `func(*primals)`, and a function from that result's gradient to a tuple of the primals'."""
    call = _Call("vjp", func, primals, {}, range(len(primals)), has_aux)
    value, pullback, aux = primitive.vjp(call, call.leaves)

    def pull_back(cotangent: Any) -> Any:
        return call.like_arguments(primitive.pull_back(pullback, leaves_like(call.value, cotangent)))

    return call.and_aux((with_leaves(call.value, value), pull_back), aux)


def jvp(func: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False) -> Any:
    """Forward mode: `func(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents are tuples, with an entry for each argument")
    call = _Call("jvp", func, primals, {}, range(len(primals)), has_aux)
    value, tangent, aux = primitive.jvp(call, call.leaves, leaves_like(call.chosen, tangents))
    return call.and_aux((with_leaves(call.value, value), with_leaves(call.value, tangent)), aux)


def _jacobian(func: Function, argnums: int | Sequence[int], has_aux: bool, is_forward: bool) -> Function:
    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        call = _Call("jacobian", func, args, kwargs, argnums, has_aux)
        blocks, aux = primitive.jacobian(call, call.leaves, is_forward)
        return call.and_aux((with_leaves(call.value, list(map(call.like_arguments, blocks))),), aux)

    return transformed


def jacobian(func: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The derivative of each element of the result by each of the arguments', in reverse mode, which suits few results.

    It has the result's structure, with that of the arguments in place of each tensor.
    """
    return _jacobian(func, argnums, has_aux, False)


def jacobian_forward(func: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """`jacobian` in forward mode, which suits small arguments."""
    return _jacobian(func, argnums, has_aux, True)


jacrev, jacfwd = jacobian, jacobian_forward


def hessian(func: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The second derivatives of `func`, whose result has one element."""
    return jacobian_forward(grad(func, argnums, has_aux), argnums, has_aux)


def hvp(func: Function, primal: Any, tangent: Any) -> Any:
    """The `hessian` at `primal` times `tangent`, at a small multiple of a gradient's cost."""
    return jvp(grad(func), (primal,), (tangent,))[1]


def _axes_by_leaf(name: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis or `None` stands for all of a subtree."""
    if isinstance(axes, int | None):
        if axes is not None:
            expect_no_arrays("vmap", tree)
        return [axes] * len(tree_leaves(tree))
    own, children = children_of(axes), children_of(tree)
    if own is None or children is None or {key for key, _ in own} != {key for key, _ in children}:
        raise ValueError(f"vmap: {name} has {axes!r} for a {type(tree).__name__} of another structure")
    return [axis for key, child in children for axis in _axes_by_leaf(name, axes[key], child)]


def _interleaved(axes: list[int | None], mapped: Sequence[Tensor], shared: Sequence[Tensor]) -> list[Tensor]:
    sources = {False: iter(mapped), True: iter(shared)}
    return [next(sources[axis is None]) for axis in axes]


def _split(axes: list[int | None], leaves: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Those with an axis, and those without."""
    pairs = list(zip(axes, leaves, strict=True))
    return [leaf for axis, leaf in pairs if axis is not None], [leaf for axis, leaf in pairs if axis is None]


def vmap(func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "auto") -> Function:
    """`func` on each example along the axes `in_dims` of its positional arguments. Each op runs once, on the batch.

    An axis of `None` is shared by all examples. Random draws are "different" for each, the "same", or by default
    different only where they are made for a value that is.
    """

    @functools.wraps(func)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        in_axes = _axes_by_leaf("in_dims", in_dims, args)
        mapped, shared = _split(in_axes, tree_leaves(args))
        result: Any = None

        def on_example(examples: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            nonlocal result
            whole = func(*with_leaves(args, _interleaved(in_axes, examples, shared)), **kwargs)
            result = skeleton(whole)
            return _split(_axes_by_leaf("out_dims", out_dims, whole), tree_leaves(whole))

        sources = (axis for axis in in_axes if axis is not None)
        with Setting(lambda: primitive.enter_randomness(randomness)):
            batches, constants = primitive.vmap(on_example, [own.movedim(next(sources), 0) for own in mapped])
        out_axes = _axes_by_leaf("out_dims", out_dims, result)
        places = (axis for axis in out_axes if axis is not None)
        batches = [ops.clone(own.movedim(0, next(places))) for own in batches]
        return with_leaves(result, _interleaved(out_axes, batches, constants))

    return transformed


def called_within(scope: Callable[[Callable[[], object]], None], body: Callable[[], Result]) -> Result:
    """The result of `body`, which the extension's `scope` calls."""
    results: list[Result] = []
    scope(lambda: results.append(body()))
    return results[0]


def checkpoint(function: Callable[..., Result], /, *args: Any, use_reentrant: bool = False, **kwargs: Any) -> Result:
    """Calls `function`, but keeps nothing that it computes for the backward pass, which computes that again.

    The function runs once. What is replayed is its kernels, so dropout has the same masks, and PyTorch's
    `use_reentrant` changes nothing.
    """
    return called_within(primitive.checkpoint, lambda: function(*args, **kwargs))


def associative_scan(combine: Function, elements: Any, dim: int = 0) -> Any:
    """All the elements up to each position of `dim`, joined by `combine(earlier, later)` in a logarithm's steps."""

    def on_leaves(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        return leaves_like(elements, combine(with_leaves(elements, earlier), with_leaves(elements, later)))

    return with_leaves(elements, primitive.associative_scan(on_leaves, _variables("associative_scan", elements), dim))

"""The ops as methods. `python/write_stubs.py` lists them for type checkers."""

import functools
import importlib
from collections.abc import Callable
from typing import Any


class Methods:
    __slots__ = ()


# Each also has a form that ends in an underscore, and writes its result into the tensor.
IN_PLACE = """
    abs add addcdiv addcmul ceil clamp clamp_max clamp_min clip cos div exp fill floor index_add index_copy index_fill
    index_put lerp log masked_fill masked_scatter mul nan_to_num neg pow reciprocal relu remainder round rsqrt scatter
    scatter_add scatter_reduce sigmoid sign sin sqrt square sub tanh tril triu
""".split()


# Of two functions with one name, that of the later module is the method.
MODULES = ["_bound.tensor", "_bound.methods"]
MODULES += [f"_ops.{name}" for name in ("elementwise", "index", "products", "reduce", "shape", "methods")]


def methods() -> dict[str, Callable[..., Any]]:
    """The ops whose first parameter is `input`."""
    modules = (importlib.import_module(f"tapegrad.{name}") for name in MODULES)
    ops = ((name, getattr(module, name)) for module in modules for name in module.__all__)
    return {name: op for name, op in ops if op.__code__.co_varnames[:1] == ("input",)}


def in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._change(lambda: function(self, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    return method


def attach() -> None:
    for name, function in methods().items():
        setattr(Methods, name, function)
    for name in IN_PLACE:
        setattr(Methods, f"{name}_", in_place(getattr(Methods, name)))

"""The functions that the extension declares, as a module for each of its namespaces.

`header` gives both a function's definition and its stub, so the two cannot differ.
"""

import os
import sys
import textwrap
import types
import weakref
from typing import Any, TypeVar

from .. import _core, _results

# Frames of files in this folder are not the user's.
PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")

Result = TypeVar("Result")


def header(binding: _core.Binding) -> str:
    """The function's `def` line and its docstring."""
    parameters: list[str] = []
    for name, annotation, default, is_keyword_only in binding.parameters:
        if is_keyword_only and not any(earlier.startswith("*") for earlier in parameters):
            parameters.append("*")
        # A device is optional either way.
        annotation = annotation.replace("None | None", "None")
        text = f"*{name}: {annotation[1:]}" if annotation.startswith("*") else f"{name}: {annotation}"
        parameters.append(text if default is None else f"{text} = {default}")
    returns = binding.returns if binding.form in (None, "view") else binding.form
    doc = textwrap.indent(textwrap.dedent(binding.doc), "    ").strip()
    return f"def {binding.name}({', '.join(parameters)}) -> {returns}:\n" + (f'    """{doc}"""\n' if doc else "")


def _definition(binding: _core.Binding) -> str:
    names = [name for name, *_ in binding.parameters]
    result = f"_{binding.name}({', '.join(names)})"
    if binding.form == "view":
        result = f"as_views({names[0]}, {result})"
    elif binding.form:
        result = f"{binding.form}(*{result})"
    return f"{header(binding)}    return {result}\n"


def as_views(source: object, result: Result) -> Result:
    """Notes that in PyTorch the tensor or tensors `result` would share the memory of `source`."""
    sources = (weakref.ref(source), *(older for older in getattr(source, "_sources", ()) if older() is not None))
    views: tuple[Any, ...] = result if isinstance(result, tuple) else (result,)
    for view in views:
        view._sources = sources
    return result


def _define(namespace: str, bindings: list[_core.Binding]) -> None:
    module = types.ModuleType(f"{__name__}.{namespace}")
    scope = vars(module)
    scope.update({name: value for name, value in vars(_results).items() if isinstance(value, type)})
    scope.update({f"_{binding.name}": binding.__call__ for binding in bindings})
    scope.update(as_views=as_views, __all__=[binding.name for binding in bindings])
    source = "from __future__ import annotations\n" + "".join(map(_definition, bindings))
    exec(compile(source, f"{PACKAGE}<{namespace}>", "exec"), scope)
    sys.modules[module.__name__] = globals()[namespace] = module


for _namespace in _core.namespaces():
    _define(*_namespace)

#!/usr/bin/env python3
"""Writes the type stubs of what the extension declares, and of the ops as methods. Run it after changing either."""

import sys
from pathlib import Path

from tapegrad import _bound, _core, _methods, _results

PACKAGE = Path(__file__).resolve().parent / "tapegrad"
NOTICE = "# Written by python/write_stubs.py.\n"
RESULTS = sorted(name for name, value in vars(_results).items() if isinstance(value, type))
IMPORTS = f"""\
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from .._core import Handle, Object
from .._dtypes import dtype
from .._generators import Generator
from .._results import {", ".join(RESULTS)}
from .._tensor import Tensor
from .._types import DeviceLike, Ints, Operand, Path

"""


def methods_stub() -> str:
    methods = _methods.methods()
    methods |= {f"{name}_": methods[name] for name in _methods.IN_PLACE}
    aliases = {f"tapegrad.{module}": module.replace(".", "_") for module in _methods.MODULES}
    imports = "".join(f"import {module} as {alias}\n" for module, alias in aliases.items())
    members = "".join(f"    {name} = {aliases[op.__module__]}.{op.__name__}\n" for name, op in sorted(methods.items()))
    others = (
        "IN_PLACE: list[str]\nMODULES: list[str]\ndef methods() -> dict[str, Any]: ...\ndef attach() -> None: ...\n"
    )
    return f"{NOTICE}from typing import Any\n{imports}\nclass Methods:\n{members}\n{others}"


def stubs() -> dict[Path, str]:
    texts = {PACKAGE / "_methods.pyi": methods_stub()}
    for name, bindings in _core.namespaces():
        definitions = (_bound.header(binding) for binding in bindings)
        bodies = (text.removesuffix("\n") + " ...\n" if text.endswith(":\n") else text for text in definitions)
        texts[PACKAGE / "_bound" / f"{name}.pyi"] = NOTICE + IMPORTS + "".join(bodies)
    return texts


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
        print(path, file=sys.stderr)

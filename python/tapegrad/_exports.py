"""What a module of ops exports."""

from types import FunctionType
from typing import Any


def export_definitions(scope: dict[str, Any], aliases: bool = False) -> None:
    """Sets `__all__` to the public functions and classes that this module defines, or any `aliases` of functions."""

    def is_exported(value: object) -> bool:
        is_alias = isinstance(value, FunctionType) and not value.__module__.endswith(("_exports", "_arguments"))
        return getattr(value, "__module__", None) == scope["__name__"] or aliases and is_alias

    scope["__all__"] = [name for name, value in scope.items() if is_exported(value) and not name.startswith("_")]

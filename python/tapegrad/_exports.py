"""What a module of ops exports."""

from typing import Any


def export_definitions(scope: dict[str, Any]) -> None:
    """Sets `__all__` to the public functions and classes that this module defines, and not those it imports."""
    own = (name for name, value in scope.items() if getattr(value, "__module__", None) == scope["__name__"])
    scope["__all__"] = [name for name in own if not name.startswith("_")]

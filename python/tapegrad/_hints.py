"""What to write in place of those names of PyTorch's that tapegrad lacks on purpose."""

from typing import NoReturn

GRADIENTS = "gradients are values here: write `grads = loss.backward()`, and then `grads[tensor]`"
NOTHING_TO_ZERO = "gradients are values here, so none needs zeroing: write `optimizer.step(loss.backward())`"
CUDA = "the device is 'gpu', whoever made it, and is the default wherever there is one"
TYPED_TENSORS = "write `tapegrad.tensor(values, dtype=...)`"


def absent(hint: str) -> property:
    """An attribute that only says what to write instead."""

    def explain(*_: object) -> NoReturn:
        raise AttributeError(hint)

    return property(explain, explain)


def missing(module: str, name: str, hints: dict[str, str]) -> AttributeError:
    return AttributeError(
        f"module {module!r} has no attribute {name!r}" + (f": {hints[name]}" if name in hints else "")
    )

"""The exceptions, and how the extension makes them."""

import re


class Fault(RuntimeError):
    """A failure at run time: of values in data, of memory, of a file's contents or of the device.

    One in data is raised when a value that depends on it is read, and names the line that caused it.
    """


class IndexFault(Fault, IndexError):
    """A tensor of indices held one that was out of range."""


class ValueFault(Fault, ValueError):
    """A tensor or a file held a value that could not be used, such as a singular matrix."""


class OutOfMemoryError(Fault, MemoryError):
    """The device or its budget had no room. It goes on working."""


_CLASSES = {"DType": TypeError, "Index": IndexError}

# The core's messages spell dtypes and remedies as Rust does.
_SPELLINGS = {
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
    "to_dtype": "to()",
    "to_device": "to()",
    "cast_to": "to()",
    "move_to": "to()",
    "a Param": "a Parameter",
    "Param::new": "Parameter",
    "the result of requires_grad()": "a tensor that requires_grad",
    "the tensor that requires_grad() returns": "a tensor that requires_grad",
    "requires_grad()": "requires_grad_()",
    "BackwardOptions::create_graph": "create_graph=True",
    "BackwardOptions::retain_graph": "retain_graph=True",
    "BackwardOptions::including": "backward(including=...)",
    "BackwardOptions::upstream": "a `gradient`",
    "Gradients::insert": "Gradients",
    "Param::set": "Parameter",
    "Buffer::set": "buffer",
    "slice_assign": "assignment",
    "to_vec": "numpy",
    "Gradients::get": "Gradients.get",
    "CustomOp::backward": "CustomOp.backward",
    "CustomOp::jvp": "CustomOp.jvp",
    "autograd::grad": "tapegrad.grad",
    "Device::gpu": "tapegrad.device('gpu')",
    "in WithAux": "as a second result, with has_aux=True",
}
# Not within a path, a quoted name or a longer word.
_SPELLING = re.compile(rf"""(?<![\w/\\."-])({"|".join(map(re.escape, _SPELLINGS))})(?![\w/\\"]|\.\w)""")


def mistake(kind: str | None, message: str) -> Exception:
    """For a panic of this `PanicKind`."""
    if kind is None:
        return RuntimeError(f"this is a bug in tapegrad: {message}")
    message = re.sub(r" \(a bare literal [^)]*\)|(?<!\w)tapegrad::(\w+::)+|(?<=[a-z])_as(?=: )", "", message)
    return _CLASSES.get(kind, ValueError)(_SPELLING.sub(lambda found: _SPELLINGS[found[0]], message))


_KINDS = {"Operand": "a tensor or a number", "Ints": "an int or a sequence of ints", "dtype": "a tapegrad dtype"}


def wrong_type(place: str, annotation: str, given: object) -> TypeError:
    expected = re.sub("|".join(_KINDS), lambda found: _KINDS[found[0]], annotation.lstrip("*"))
    items = list(given) if isinstance(given, list | tuple) else [given]
    names = " and ".join(dict.fromkeys(map(_type_name, items[:100]))) or "nothing"
    message = f"{place} must be {expected}, not " + (
        f"a sequence of {names}" if isinstance(given, list | tuple) else names
    )
    is_foreign = any(hasattr(item, "__dlpack__") and not hasattr(item, "_handle") for item in items)
    if is_foreign and ("Tensor" in annotation or "Operand" in annotation):
        message += "; convert it with tapegrad.asarray"
    elif "float" in annotation and any(getattr(item, "requires_grad", False) for item in items):
        message += ", since it would get no gradient"
    return TypeError(message)


def _type_name(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package in ("builtins", "tapegrad") else f"{package}.{kind.__name__}"

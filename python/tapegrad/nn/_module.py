"""Parameters, and the modules that hold them."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, dataclass_transform

from .. import _arrays, _devices, _dtypes, _hints, _writing
from .._bound import primitive
from .._bound import tensor as ops
from .._ops._arguments import as_list
from .._tensor import Tensor, parse_targets
from .._transforms import called_within

if TYPE_CHECKING:
    from .._core import Object
    from .._types import DeviceLike, Path

Layer = TypeVar("Layer", bound="Module")
Found = TypeVar("Found")


class Parameter(Tensor):
    """A trainable tensor. It keeps its identity as its values change, so it is tied wherever it is held twice."""

    __slots__ = ()

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self._handle = primitive.new_parameter(data)
        if not requires_grad:
            self.requires_grad_(False)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


@dataclasses.dataclass
class HookHandle:
    hooks: list[Callable[..., Any]]
    hook: Callable[..., Any]

    def remove(self) -> None:
        if self.hook in self.hooks:
            self.hooks.remove(self.hook)


def _dotted(parent: str, name: object) -> str:
    return f"{parent}.{name}" if parent else str(name)


def _is_buffer(value: object) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, Parameter) and value._handle.is_state


def _as_buffer(values: Tensor, old: Tensor | None) -> Tensor:
    """If it can, it takes over the identity that `old` has in Rust, which an average of weights follows."""
    if old is None or (old.shape, old.dtype, old.device) != (values.shape, values.dtype, values.device):
        _writing.warn_if_tracked(values)
        return Tensor._holding(primitive.new_buffer(values))
    new = Tensor._holding(old._handle if _is_buffer(old) else primitive.new_buffer(old))
    if _is_buffer(old):
        old._handle = primitive.new_buffer(old)
    _writing.set_state(new, values)
    return new


def _held(items: Any, parent: str = "", containers: tuple[int, ...] = ()) -> Iterator[tuple[str, Module | Tensor]]:
    """The modules, parameters and buffers among these named values, and in their lists, tuples and dicts."""
    for name, value in items:
        if isinstance(value, Module | Parameter) or _is_buffer(value):
            yield _dotted(parent, name), value
        elif isinstance(value, list | tuple | dict) and id(value) not in containers:
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            yield from _held(inner, _dotted(parent, name), (*containers, id(value)))


def _once(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """What is tied goes by its first name."""
    seen: dict[int, object] = {}
    for name, value in named:
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value


class Module:
    """Subclass it, keep parameters and other modules in attributes, and write `forward`.

    Those in plain lists, tuples and dicts count too.
    """

    training = True
    # A module whose code is in Rust has that here, with any parameters that it adds.
    _native: Object | None = None
    _native_tensors: dict[str, Tensor]
    _non_persistent: frozenset[str] = frozenset()
    _has_hooks = False

    zero_grad = _hints.absent(_hints.NOTHING_TO_ZERO)
    cuda = _hints.absent(_hints.CUDA)

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):  # noqa: ANN002, ANN003, ANN202
            raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._has_hooks:
            return self.forward(*args, **kwargs)
        for hook in list(self._pre_hooks):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in list(self._hooks):
            if (changed := hook(self, args, output)) is not None:
                output = changed
        return output

    def _add_hook(self, hook: Callable[..., Any], is_early: bool) -> HookHandle:
        if not self._has_hooks:
            self._pre_hooks: list[Callable[..., Any]] = []
            self._hooks: list[Callable[..., Any]] = []
            self._has_hooks = True
        hooks = self._pre_hooks if is_early else self._hooks
        hooks.append(hook)
        return HookHandle(hooks, hook)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Calls `hook(module, args)` before each call. It may return other arguments."""
        return self._add_hook(hook, True)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Calls `hook(module, args, output)` after each call. It may return another output."""
        return self._add_hook(hook, False)

    # What it holds

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(f"{name!r} is a parameter: give it another nn.Parameter, or write to its `data`")
        is_buffer = _is_buffer(old) or name in vars(self).get("_buffer_names", ())
        if is_buffer and isinstance(value, Tensor) and not value._handle.is_state:
            value = _as_buffer(value, old)
        object.__setattr__(self, name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Holds values that are not trained, but move with the module and, if `persistent`, are saved with it."""
        if not isinstance(tensor, Tensor | None) or isinstance(tensor, Parameter):
            raise TypeError(f"register_buffer: needs a tensor that is no parameter, not {type(tensor).__name__}")
        self._buffer_names: frozenset[str] = vars(self).get("_buffer_names", frozenset()) | {name}
        self._non_persistent = self._non_persistent - {name} if persistent else self._non_persistent | {name}
        setattr(self, name, tensor)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        setattr(self, name, module)

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        return _held((name, value) for name, value in vars(self).items() if name != "_native_tensors")

    def _own_tensors(self) -> list[tuple[str, Tensor]]:
        """Its parameters, and then its buffers."""
        tensors = {name: own for name, own in self._members() if isinstance(own, Tensor)}
        if self._native is not None:
            # The same object for each name, so that parameters can be told apart by identity.
            known: dict[str, Tensor] = vars(self).setdefault("_native_tensors", {})
            for kind, find in (Parameter, primitive.named_parameters), (Tensor, primitive.named_buffers):
                for name, handle in find(self._native):
                    if name not in tensors:
                        tensors[name] = known.setdefault(name, kind._holding(handle))
                        tensors[name]._handle = handle
        return sorted(tensors.items(), key=lambda entry: not isinstance(entry[1], Parameter))

    def _walk(self, path: str = "", ancestors: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Each module under each of its paths."""
        yield path, self
        ancestors += (self,)
        for name, child in self._members():
            if isinstance(child, Module) and not any(child is ancestor for ancestor in ancestors):
                yield from child._walk(_dotted(path, name), ancestors)

    def _tensors(self, prefix: str = "", recurse: bool = True, all: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Each parameter and buffer under each of its names; unless `all`, only those that are saved."""
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            own = module._own_tensors()
            yield from ((_dotted(path, name), x) for name, x in own if all or name not in module._non_persistent)

    def _parts(self, all: bool = False) -> list[tuple[str, Tensor | Object]]:
        """The module as the extension takes it."""
        parts: list[tuple[str, Tensor | Object]] = []
        for path, module in self._walk():
            left_out = set() if all else set(module._non_persistent)
            if module._native is not None:
                parts.append((path, module._native))
                left_out |= {name for name, _ in primitive.named_parameters(module._native)}
            own = (entry for entry in module._members() if isinstance(entry[1], Tensor) and entry[0] not in left_out)
            parts += [(_dotted(path, name), tensor) for name, tensor in own]  # type: ignore[misc]
        return parts

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        return _once(entry for entry in self._tensors(prefix, recurse) if isinstance(entry[1], Parameter))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters("", recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _once(entry for entry in self._tensors(prefix, recurse) if not isinstance(entry[1], Parameter))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers("", recurse))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(entry for entry in self._members() if isinstance(entry[1], Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        return _once(self._walk(prefix))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        return self._named("module", dict(self._walk()), target)

    def get_parameter(self, target: str) -> Parameter:
        parameters = {name: own for name, own in self._tensors() if isinstance(own, Parameter)}
        return self._named("parameter", parameters, target)

    def _named(self, kind: str, known: dict[str, Found], name: str) -> Found:
        if name not in known:
            raise AttributeError(f"{type(self).__name__} has no {kind} {name!r}")
        return known[name]

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` with each module, children first."""
        for child in list(self.children()):
            child.apply(fn)
        fn(self)
        return self

    # Modes, devices and dtypes

    def train(self, mode: bool = True) -> Self:
        """Switches dropout, and the updates of running statistics."""
        if not isinstance(mode, bool):
            raise TypeError(f"train: mode is a bool, not {type(mode).__name__}")
        self.training = mode
        if self._native is not None:
            primitive.set_training([("", self._native)], mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. Ops still record derivatives: `no_grad` stops that."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreezes or freezes every parameter. A frozen one has no gradient, and no optimizer steps it."""
        primitive.set_frozen(self._parts(), not requires_grad)
        return self

    def to(
        self,
        *targets: DeviceLike | _dtypes.dtype | Tensor | None,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> Self:
        """Moves all parameters and buffers, or converts those that are floats, in place. Optimizers follow them."""
        device, dtype = parse_targets(targets, device, dtype)
        # A GPU has no float64, so the cast is done on whichever side is the CPU.
        if device is _devices.CPU:
            primitive.move_module(self._parts(all=True), device)
        if dtype is not None:
            primitive.cast_module(self._parts(all=True), dtype)
        if device not in (None, _devices.CPU):
            primitive.move_module(self._parts(all=True), device)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def half(self) -> Self:
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(_dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(_dtypes.float32)

    def double(self) -> Self:
        return self.to(_dtypes.float64)

    # State

    def state_dict(self) -> dict[str, Tensor]:
        """The values of the parameters and buffers as they are now. Later steps do not change them."""
        return {name: ops.detach(tensor) for name, tensor in self._tensors(all=False)}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Takes these values, or on an error none. They may be NumPy's or PyTorch's, and a tied one needs one name."""
        own = dict(self._tensors(all=False))
        given = {id(own[name]) for name in state_dict if name in own}
        missing = [name for name, tensor in own.items() if id(tensor) not in given]
        keys = IncompatibleKeys(missing, [name for name in state_dict if name not in own])
        problems = [f"{kind}: {', '.join(names)}" for kind, names in keys._asdict().items() if names and strict]
        values = {}
        for name, tensor in own.items():
            if name in state_dict:
                values[name] = _arrays.asarray(state_dict[name], dtype=tensor.dtype, device=tensor.device)
                if values[name].shape != tensor.shape:
                    problems.append(f"{name} has shape {values[name].shape}, not {tensor.shape}")
        if problems:
            raise ValueError(f"the state_dict does not fit {type(self).__name__}: {'; '.join(problems)}")
        for name, value in values.items():
            primitive.set_value(own[name], value)
        return keys

    def save_safetensors(self, path: Path) -> None:
        """Saves each parameter and buffer once. The file at `path` is replaced only when the new one is whole."""
        primitive.save_module(self._parts(), path)

    def load_safetensors(
        self, path: Path, strict: bool = True, rename: Callable[[str], str | None] | None = None
    ) -> IncompatibleKeys:
        """Loads any file that `tapegrad.load` reads, or on an error nothing. `rename` skips a name by giving `None`."""
        return IncompatibleKeys(*primitive.load_module(self._parts(), path, strict, rename))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        state = {name: value for name, value in vars(self).items() if name not in ("_native", "_native_tensors")}
        vars(twin).update(copy.deepcopy(state, memo))
        if self._native is not None:
            # Others, such as an optimizer, may hold its parameters too, and their copies must be the twin's.
            twin._native_tensors = copy.deepcopy(vars(self).get("_native_tensors", {}), memo)
            twin._adopt(primitive.deep_copy(self._native))
        return twin

    def _adopt(self, native: Object) -> None:
        """Takes a copy of its Rust module, whose parameters then stand for its own of those names."""
        self._native = native
        for name, handle in primitive.named_parameters(native):
            if name in vars(self):
                vars(self)[name]._handle = handle
        self._own_tensors()

    def __getstate__(self) -> dict[str, Any]:
        if self._native is not None:
            raise TypeError(f"this {type(self).__name__} is held by Rust, and cannot be pickled; its state_dict can")
        return vars(self)

    # Descriptions

    def summary(self) -> str:
        """A table of the parameters and buffers, with their ties and their totals."""
        return primitive.summary(self._parts(all=True))

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        fields: Any = getattr(self, "__dataclass_fields__", {}).values()
        values = ((field, getattr(self, field.name)) for field in fields if field.name in vars(self))
        shown = ((field, value) for field, value in values if not isinstance(value, Tensor | Module))
        return ", ".join(f"{field.name}={value!r}" for field, value in shown if value != field.default)

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._members() if isinstance(child, Module)]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = textwrap.indent("\n".join(filter(None, [self.extra_repr(), *lines])), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def parts_of(params: Any, first: int = 0) -> list[tuple[str, Any]]:
    """A module, or parameters, as the extension takes them. Those without names are numbered from `first`."""
    if isinstance(params, Module):
        return params._parts()
    items = [params] if isinstance(params, Tensor) else list(params)
    parts = [item if isinstance(item, tuple) else (str(place), item) for place, item in enumerate(items, first)]
    if strays := [part for _, part in parts if not isinstance(part, Parameter)]:
        raise TypeError(f"needs a module or nn.Parameter objects, not {type(strays[0]).__name__}; wrap a tensor in one")
    return parts


@dataclass_transform(eq_default=False)
def layer(cls: type[Layer]) -> type[Layer]:
    """Makes a module's annotated attributes the arguments of its constructor."""
    return dataclasses.dataclass(eq=False, repr=False)(cls)


def functional_call(
    module: Module,
    parameters_and_buffers: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Calls `module` with these values in place of its own of those names, so that transforms can vary them.

    The parameters themselves do not change, and other threads see their own values. They do see other buffers.
    """
    given = collections.ChainMap(*map(dict, as_list(parameters_and_buffers)))
    own = dict(module._tensors())
    parameters: dict[Tensor, Tensor] = {}
    buffers = []
    for name, value in given.items():
        path, _, attribute = name.rpartition(".")
        if name not in own:
            raise ValueError(f"functional_call: {type(module).__name__} has no parameter or buffer {name!r}")
        if isinstance(own[name], Parameter):
            # Of the names of a tied one, the first counts.
            parameters.setdefault(own[name], value)
        elif value is not own[name]:
            holder = dict(module._walk()).get(path)
            if holder is None or attribute not in vars(holder):
                raise ValueError(f"functional_call: the buffer {name!r} is Rust's, and cannot be replaced")
            buffers.append((vars(holder), attribute, value, own[name]))
    args = args if isinstance(args, tuple) else (args,)
    try:
        for attributes, attribute, value, _ in buffers:
            attributes[attribute] = value
        scope = functools.partial(primitive.with_weights, list(parameters), list(parameters.values()))
        return called_within(scope, lambda: module(*args, **kwargs or {}))
    finally:
        for attributes, attribute, _, original in buffers:
            attributes[attribute] = original

"""The tensor: its attributes, its operators and Python's protocols. Its other methods are the ops."""

from __future__ import annotations

import copy
import math
import textwrap
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import _contexts, _devices, _dtypes, _hints, _writing
from ._bound import primitive
from ._bound import tensor as ops
from ._methods import Methods

if TYPE_CHECKING:
    from types import ModuleType

    from numpy.typing import DTypeLike, NDArray

    from ._core import Handle
    from ._gradients import Gradients
    from ._types import DeviceLike, Operand

    Operator = Callable[["Tensor", Operand | NDArray[Any]], "Tensor"]


def _operator(op: Callable[[Operand, Operand], Tensor], is_reflected: bool = False) -> Operator:
    def apply(self: Tensor, other: Operand | NDArray[Any]) -> Tensor:
        if isinstance(other, np.ndarray):
            other = _arrays.beside(other, self)
        # The op tells what to do about another library's array.
        elif not isinstance(other, _OPERANDS) and not hasattr(other, "__dlpack__"):
            return NotImplemented
        return op(other, self) if is_reflected else op(self, other)

    return apply


def _operators(op: Callable[[Any, Any], Tensor]) -> tuple[Operator, Operator, Operator]:
    """For `x + y`, `y + x` and `x += y`. For a view that cannot be written to, the last is `x = x + y`."""
    plain = _operator(op)

    def update(self: Tensor, other: Operand | NDArray[Any]) -> Tensor:
        if not isinstance(other, (*_OPERANDS, np.ndarray)) or _writing.is_view(self):
            return plain(self, other)
        return self._change(lambda: plain(self, other))

    return plain, _operator(op, is_reflected=True), update


class Tensor(Methods):
    """An array on a device, which derivatives pass through. `asarray` and the likes of `zeros` make one.

    Ops only record work, which runs when a value is read or an optimizer steps.
    """

    __slots__ = ("__dict__", "__weakref__", "_handle")
    _handle: Handle
    # The tensors whose memory it would share in PyTorch.
    _sources: tuple[weakref.ref[Tensor], ...] = ()
    _part: _writing.Part | None = None
    # So that NumPy leaves `array + tensor` to us.
    __array_priority__ = 1000

    def __init__(self, *_: object) -> None:
        raise TypeError("make a tensor with tapegrad.asarray(values), or with the likes of tapegrad.zeros(shape)")

    @classmethod
    def _holding(cls, handle: Handle) -> Self:
        tensor = object.__new__(cls)
        tensor._handle = handle
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

    @property
    def ndim(self) -> int:
        return len(self._handle.shape)

    @property
    def dtype(self) -> _dtypes.dtype:
        return _dtypes.ALL[self._handle.dtype]

    @property
    def device(self) -> _devices.device:
        return _devices.by_adapter(self._handle.adapter)

    @property
    def size(self) -> _Size:
        """`x.size()` is the shape and `x.size(dim)` an axis's size, as in PyTorch. `x.size` counts all the values."""
        size = _Size(self.numel())
        size.shape = self.shape
        return size

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def numel(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return ops.permute(self, range(self.ndim)[::-1])

    @property
    def H(self) -> Tensor:
        """A matrix's conjugate transpose."""
        return ops.conj(ops.t(self))

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return ops.transpose(self, -2, -1) if self.ndim else self

    @property
    def mH(self) -> Tensor:
        """The conjugate of `mT`."""
        return ops.conj(self.mT)

    real = property(ops.real)
    imag = property(ops.imag)

    # Derivatives

    @property
    def requires_grad(self) -> bool:
        """Whether it is marked for gradients, is a parameter that is not frozen, or was computed from either."""
        return self._handle.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets whether `backward` gives its gradient. Of a parameter, that unfreezes or freezes it."""
        if self._handle.is_state:
            primitive.set_frozen([("", self)], not requires_grad)
        else:
            self._handle = (primitive.requires_grad(self) if requires_grad else ops.detach(self))._handle
            # It is a variable of its own now, and a write must not take it back to its whole.
            self._part = None
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool = False,
        create_graph: bool = False,
        *,
        including: Sequence[Tensor] = (),
    ) -> Gradients:
        """Returns the gradients of all parameters and marked tensors behind this one, and of those it is `including`.

        It changes no tensor. Unless `gradient` gives the gradient of this tensor, that has one element.
        """
        return _gradients.Gradients._holding(primitive.backward(self, gradient, retain_graph, create_graph, including))

    def with_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Tensor:
        """The same values. `hook` sees their gradient, and may return another in its place."""
        return primitive.with_hook(self, lambda grad: grad if (changed := hook(grad)) is None else changed)

    grad = _hints.absent(_hints.GRADIENTS)
    retain_grad = _hints.absent("write `loss.backward(including=[tensor])`")
    register_hook = _hints.absent("write `x = x.with_hook(hook)`, before `x` is used")
    cuda = _hints.absent(_hints.CUDA)

    @property
    def data(self) -> Tensor:
        """The values without their history. What is written to them reaches this tensor, unrecorded."""
        data = ops.detach(self)
        data._part = _writing.Part(self, _writing.DATA)
        return data

    @data.setter
    def data(self, values: Tensor) -> None:
        if (values.shape, values.dtype, values.device) != (self.shape, self.dtype, self.device):
            raise ValueError("`data` keeps its shape, dtype and device; a module's to() changes the last two")
        with _contexts.no_grad():
            self._assign(values)

    # Reading and writing by index

    def _change(self, compute: Callable[[], Tensor]) -> Self:
        _writing.change(self, compute)
        return self

    def _assign(self, values: Tensor) -> Self:
        return self._change(lambda: values)

    def __getitem__(self, key: Any) -> Tensor:
        part = _indexing.read(self, key)
        if part._sources:
            part._part = _writing.Part(self, key)
        return part

    def __setitem__(self, key: Any, values: Any) -> None:
        self._change(lambda: _indexing.written(self, key, values))

    # Conversions

    def to(
        self,
        *targets: DeviceLike | _dtypes.dtype | Tensor | None,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
        non_blocking: bool = False,
    ) -> Tensor:
        """The values on another device, in another dtype, or both. A tensor as the target gives both of its own."""
        device, dtype = parse_targets(targets, device, dtype)
        tensor = self
        # A GPU has no float64, so the cast is done on whichever side is the CPU.
        if dtype not in (None, self.dtype) and (device is None or self.device is _devices.CPU):
            tensor = primitive.to_dtype(tensor, dtype)
        if device not in (None, self.device):
            tensor = primitive.to_device(tensor, device)
        return tensor if dtype is None or dtype is tensor.dtype else primitive.to_dtype(tensor, dtype)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        return self.to(device)

    def item(self) -> Any:
        """The one value, as a Python number. It waits for the device."""
        return primitive.item(self)

    def numpy(self) -> NDArray[Any]:
        """A copy of the values, from any device and without their history. bfloat16 becomes float32."""
        tensor = primitive.to_dtype(self, _dtypes.float32) if self.dtype is _dtypes.bfloat16 else self
        return np.asarray(primitive.download(tensor)).view(tensor.dtype.name).reshape(self.shape)

    def tolist(self) -> Any:
        """The values, as nested lists."""
        return self.numpy().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor shares no memory with NumPy, so it must be copied")
        return np.asarray(self.numpy(), dtype=dtype)

    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.device is not _devices.CPU and dl_device != _DLPACK_CPU:
            raise BufferError("DLPack works on the CPU alone; call cpu() first")
        if copy is False:
            raise BufferError("a tensor shares its memory with no other library, so it must be copied")
        if self.dtype is _dtypes.bfloat16:
            raise BufferError("bfloat16 cannot leave by DLPack; call float() first, which is exact")
        return self.numpy().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU if self.device.index is None else (_DLPACK_WEBGPU, self.device.index)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        from . import array_api

        if api_version not in (None, *array_api.VERSIONS):
            raise ValueError(f"the array API's version must be one of {array_api.VERSIONS}, not {api_version!r}")
        return array_api

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device in _devices.inherited:
            # An error here would be lost in a queue's thread, and the parent would wait for ever.
            return _devices.refuse_inherited, ()
        return _arrays.restore, (type(self), self.numpy(), self.dtype, self.device, *self._identity())

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        *identity, attributes = self._identity()
        parts: Any = type(self), ops.detach(self), self.dtype, self.device, *identity, copy.deepcopy(attributes, memo)
        return _arrays.restore(*parts)

    def __copy__(self) -> Tensor:
        return self.__deepcopy__({})

    def _identity(self) -> tuple[bool, bool, dict[str, Any]]:
        """Whether it is a parameter or a buffer, whether it requires a gradient, and any attributes of the user's."""
        attributes = {name: value for name, value in vars(self).items() if name not in ("_sources", "_part")}
        return self._handle.is_state, self.requires_grad, attributes

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise ValueError(f"a tensor of shape {self.shape} is neither true nor false; use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if _dtypes.kind(self.dtype) != 1 or self.ndim:
            raise TypeError(f"only a 0-d tensor of integers is an index, not {self.dtype} of shape {self.shape}")
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(ops.any(ops.eq(self, value)))

    def __repr__(self) -> str:
        values = primitive.display(self)
        if self.dtype is _dtypes.bool and not values.startswith("<"):
            values = values.title()
        elif self.dtype.is_complex and "<" not in values:
            values = values.replace("inf", "∞").replace("i", "j").replace("∞", "inf")
        details = [
            ("..." in values or not self.numel()) and f"shape={self.shape}",
            self.device is not _devices.CPU and f"device={str(self.device)!r}",
            self.dtype.name not in ("bool", "int64", "float32", "complex64") and f"dtype={self.dtype}",
            self.requires_grad and "requires_grad=True",
        ]
        name = "tensor" if type(self) is Tensor else type(self).__name__
        values = textwrap.indent(values, " " * (len(name) + 1)).lstrip()
        return f"{name}({', '.join([values, *(detail for detail in details if detail)])})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification or not self.ndim else repr(self)

    # Operators

    __add__, __radd__, __iadd__ = _operators(ops.add)
    __sub__, __rsub__, __isub__ = _operators(ops.sub)
    __mul__, __rmul__, __imul__ = _operators(ops.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(ops.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(ops.remainder)
    __pow__, __rpow__, __ipow__ = _operators(ops.pow)
    __matmul__, __rmatmul__ = _operators(ops.matmul)[:2]
    __and__, __rand__, __iand__ = _operators(ops.bitwise_and)
    __or__, __ror__, __ior__ = _operators(ops.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(ops.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(ops.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(ops.bitwise_right_shift)
    __lt__, __le__, __gt__, __ge__ = _operator(ops.lt), _operator(ops.le), _operator(ops.gt), _operator(ops.ge)
    __eq__, __ne__ = _operator(ops.eq), _operator(ops.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__, __pos__ = ops.neg, ops.abs, ops.bitwise_not, ops.clone


class _Size(int):
    """PyTorch's `size` is a method, and that of NumPy and the array API a number. This is both."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        if dim is not None and not -len(self.shape) <= dim < len(self.shape):
            raise IndexError(f"size: axis {dim} is out of range for shape {self.shape}")
        return self.shape if dim is None else self.shape[dim]


_OPERANDS = (Tensor, int, float, complex, np.number, np.bool_)
_DLPACK_CPU, _DLPACK_WEBGPU = (1, 0), 15


def parse_targets(
    targets: Sequence[DeviceLike | _dtypes.dtype | Tensor | None],
    device: DeviceLike | None,
    dtype: _dtypes.dtype | None,
) -> tuple[_devices.device | None, _dtypes.dtype | None]:
    """The arguments of `to`."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, _dtypes.dtype):
            dtype = target
        elif target is not None:
            device = target
    return None if device is None else _devices.device(device), dtype


# They need the class above.
from . import _arrays, _gradients, _indexing  # noqa: E402

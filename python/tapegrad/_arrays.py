"""Tensors from Python's numbers and from other libraries' arrays."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _devices, _dtypes
from ._bound import primitive
from ._bound import tensor as ops
from ._tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._types import DeviceLike

# The dtypes that tapegrad lacks, and those that hold all their values.
_WIDER = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
_DEFAULTS = {"f": _dtypes.float32, "c": _dtypes.complex64}


def asarray(
    obj: Any,
    /,
    *,
    dtype: _dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of these numbers, nested lists, or array of NumPy, PyTorch or any library with DLPack.

    An array is copied, and keeps its dtype. Python's floats become float32. A GPU has no float64, so such an
    array is refused there unless `dtype` says what to round it to. One of our tensors is returned as it is, if it fits.
    """
    if not isinstance(dtype, _dtypes.dtype | None):
        raise TypeError(f"asarray: dtype must be one of tapegrad's, such as tapegrad.float32, not {dtype!r}")
    if isinstance(obj, Tensor):
        tensor = obj.to(device, dtype)
        if copy or requires_grad and not tensor.requires_grad:
            tensor = ops.clone(tensor)
    elif isinstance(obj, list | tuple) and (sample := _first_tensor(obj)) is not None:
        tensor = ops.stack([asarray(item, dtype=dtype, device=device or sample.device) for item in obj])
    else:
        tensor = _upload(obj, dtype, _devices.chosen(device))
    if copy is False and tensor is not obj:
        raise ValueError("asarray: these values cannot be taken without a copy")
    return tensor.requires_grad_() if requires_grad else tensor


def tensor(
    data: Any, *, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """`asarray`, but always a new tensor without history."""
    return ops.clone(ops.detach(asarray(data, dtype=dtype, device=device))).requires_grad_(requires_grad)


def as_tensor(data: Any, dtype: _dtypes.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """PyTorch's older name for `asarray`."""
    return asarray(data, dtype=dtype, device=device)


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """`asarray`: a copy, on the default device."""
    return asarray(ndarray)


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A copy of an array in the CPU's memory, by default on the CPU."""
    if copy is False:
        raise BufferError("a tensor shares its memory with no other library, so it must be copied")
    if isinstance(x, Tensor):
        return tensor(x, device=device)
    return asarray(x if _is_pytorchs(x) else np.from_dlpack(x), device=device or "cpu")


def beside(values: Any, like: Tensor) -> Tensor:
    """For an op with `like`, on its device."""
    return values if isinstance(values, Tensor) else asarray(values, device=like.device)


def restore(
    kind: type[Tensor],
    values: Any,
    dtype: _dtypes.dtype,
    device: DeviceLike,
    is_state: bool,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> Tensor:
    """Unpickles or copies a tensor."""
    plain = asarray(values, dtype=dtype, device=device)
    if is_state:
        restored = kind._holding((primitive.new_buffer if kind is Tensor else primitive.new_parameter)(plain))
    else:
        restored = kind._holding(plain._handle)
    vars(restored).update(attributes)
    return restored.requires_grad_(requires_grad)


def _first_tensor(items: list[Any] | tuple[Any, ...]) -> Tensor | None:
    """Tensors in a list are stacked on their device, so that they keep their history."""
    kinds = set(map(type, items))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return next(item for item in items if isinstance(item, Tensor))
    nested = items if kinds & {list, tuple} else ()
    found = (_first_tensor(item) for item in nested if isinstance(item, list | tuple))
    return next((tensor for tensor in found if tensor is not None), None)


def _is_pytorchs(obj: Any) -> bool:
    return "torch" in sys.modules and isinstance(obj, sys.modules["torch"].Tensor)


def _has_dtype(obj: Any) -> bool:
    while isinstance(obj, list | tuple) and obj:
        obj = obj[0]
    return not (type(obj) in (float, complex) or isinstance(obj, int | list | tuple))


def _upload(obj: Any, dtype: _dtypes.dtype | None, device: _devices.device) -> Tensor:
    if _is_pytorchs(obj):
        if str(obj.dtype) == "torch.bfloat16":
            obj, dtype = obj.float(), dtype or _dtypes.bfloat16
        obj = obj.numpy(force=True)
    if np.ma.is_masked(obj):
        raise ValueError("asarray: a tensor has no mask; give the masked values with filled()")
    array = np.from_dlpack(obj) if hasattr(obj, "__dlpack__") and not hasattr(obj, "__array__") else np.asarray(obj)
    # NumPy works it out anew at each use.
    name = array.dtype.name
    if name == "bfloat16":
        array, name, dtype = array.astype(np.float32), "float32", dtype or _dtypes.bfloat16
    own = _dtypes.BY_NAME.get(_WIDER.get(name, name))
    if own is None:
        raise TypeError(
            f"asarray: a tensor holds numbers of up to 64 bits, not {array.dtype} from {type(obj).__name__}"
        )
    dtype = dtype or (own if _has_dtype(obj) else _DEFAULTS.get(array.dtype.kind, own))
    if dtype in (_dtypes.float64, _dtypes.complex128) and device is not _devices.CPU:
        narrower = _DEFAULTS["c" if dtype.is_complex else "f"]
        raise TypeError(f"asarray: a GPU has no {dtype.name}; pass dtype={narrower} to round it, or device='cpu'")
    if own.is_complex and not dtype.is_complex:
        raise TypeError(f"asarray: {dtype} cannot hold complex numbers; take their real part or their abs")
    if _dtypes.kind(dtype) == 1 and array.size and name != dtype.name:
        limits = _dtypes.iinfo(dtype)
        if not limits.min - 1 < array.min().item() <= array.max().item() < limits.max + 1:
            raise ValueError(f"asarray: {dtype} cannot hold values from {array.min()} to {array.max()}")
    staged = _dtypes.float32 if dtype is _dtypes.bfloat16 else dtype
    dense = np.require(array, staged.name, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    return primitive.upload(dense.reshape(-1).view(np.uint8), array.shape, staged, device).to(dtype)

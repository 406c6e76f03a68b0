"""Kernels of your own, in WGSL. To give one a derivative, launch it inside an `autograd.CustomOp`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _dtypes
from ._bound import primitive
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._types import Ints

__all__ = ["Shader"]


class Shader:
    """WGSL that has been checked. An error quotes its lines, under `name`."""

    def __init__(self, source: str, name: str = "shader.wgsl") -> None:
        self._source, self._name = source, name
        self._native = primitive.new_shader(name, source)

    def launch(
        self,
        kernel: str,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor | tuple[Ints, _dtypes.dtype]],
        uniforms: Mapping[str, float] | None = None,
        threads: Ints | None = None,
    ) -> tuple[Tensor, ...]:
        """Records the entry point `kernel` on its inputs' GPU, and returns its outputs, which start as zeros.

        Bindings are filled by name. An output is given by its shape and dtype, or by a tensor that has those. With
        workgroups of one dimension, there is by default a thread for each element of the first output.
        """
        kinds = [(name, *((own.shape, own.dtype) if isinstance(own, Tensor) else own)) for name, own in outputs.items()]
        values = list((uniforms or {}).items())
        return tuple(primitive.launch(self._native, kernel, list(inputs.items()), kinds, values, threads))

    def __reduce__(self) -> tuple[object, ...]:
        return Shader, (self._source, self._name)

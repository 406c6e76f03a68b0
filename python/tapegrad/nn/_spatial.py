"""Convolutions, pooling and resizing as modules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ClassVar

from .. import _dtypes
from .._exports import export_definitions
from .._ops._arguments import as_list
from .._tensor import Tensor
from . import functional as F
from ._factory import Factory
from ._module import Module, layer

if TYPE_CHECKING:
    from .._types import DeviceLike, Ints


class _Spatial(Module):
    """A subclass names its number of spatial axes, and its function."""

    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init_subclass__(cls, axes: int = 0, function: Callable[..., Tensor] | None = None) -> None:
        if function:
            cls._axes, cls._function = axes, function
            cls.__doc__ = f"`functional.{function.__name__}` as a module."

    def _per_axis(self, sizes: Ints) -> tuple[int, ...]:
        listed = as_list(sizes)
        if len(listed) not in (1, self._axes):
            raise ValueError(f"{type(self).__name__}: {sizes} does not fit {self._axes} spatial axes")
        return tuple(listed * (self._axes // len(listed)))


class _Filters(_Spatial):
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]

    def _build(self, channels: tuple[int, int], outputs: int, groups: int, bias: bool, make: Factory) -> None:
        if groups < 1 or channels[0] % groups or channels[1] % groups:
            raise ValueError(f"{type(self).__name__}: {channels} channels do not both divide into {groups} groups")
        shape = (channels[0], channels[1] // groups, *self.kernel_size)
        self.weight = make.uniform(shape, math.prod(shape[1:]))
        self.bias = make.uniform((outputs,), math.prod(shape[1:])) if bias else None

    def extra_repr(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("kernel_size", "stride", "padding"))
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size, self.stride, self.dilation = map(self._per_axis, (kernel_size, stride, dilation))
        self.padding = padding if isinstance(padding, str) else self._per_axis(padding)
        self._build((out_channels, in_channels), out_channels, groups, bias, Factory(device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups
        return type(self)._function(input, self.weight, self.bias, *geometry, padding_mode=self.padding_mode)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = map(self._per_axis, (kernel_size, stride, dilation))
        self.padding, self.output_padding = self._per_axis(padding), self._per_axis(output_padding)
        self._build((in_channels, out_channels), out_channels, groups, bias, Factory(device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *geometry)


@layer
class _MaxPool(_Spatial):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    _: KW_ONLY
    ceil_mode: bool = False

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)


@layer
class _AvgPool(_Spatial):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(
            input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


@layer
class _AdaptivePool(_Spatial):
    output_size: int | Sequence[int | None]

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)


class Conv1d(_Conv, axes=1, function=F.conv1d): ...


class Conv2d(_Conv, axes=2, function=F.conv2d): ...


class Conv3d(_Conv, axes=3, function=F.conv3d): ...


class ConvTranspose1d(_ConvTranspose, axes=1, function=F.conv_transpose1d): ...


class ConvTranspose2d(_ConvTranspose, axes=2, function=F.conv_transpose2d): ...


class ConvTranspose3d(_ConvTranspose, axes=3, function=F.conv_transpose3d): ...


class MaxPool1d(_MaxPool, axes=1, function=F.max_pool1d): ...


class MaxPool2d(_MaxPool, axes=2, function=F.max_pool2d): ...


class MaxPool3d(_MaxPool, axes=3, function=F.max_pool3d): ...


class AvgPool1d(_AvgPool, axes=1, function=F.avg_pool1d): ...


class AvgPool2d(_AvgPool, axes=2, function=F.avg_pool2d): ...


class AvgPool3d(_AvgPool, axes=3, function=F.avg_pool3d): ...


class AdaptiveMaxPool1d(_AdaptivePool, axes=1, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptivePool, axes=2, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptivePool, axes=3, function=F.adaptive_max_pool3d): ...


class AdaptiveAvgPool1d(_AdaptivePool, axes=1, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptivePool, axes=2, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptivePool, axes=3, function=F.adaptive_avg_pool3d): ...


@layer
class Flatten(Module):
    """Merges axes: by default all but the batch."""

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


@layer
class Unflatten(Module):
    """Splits an axis."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


@layer
class Upsample(Module):
    """`functional.interpolate` as a module."""

    size: Ints | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)


@layer
class PixelShuffle(Module):
    """`functional.pixel_shuffle` as a module."""

    upscale_factor: int

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


@layer
class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle` as a module."""

    downscale_factor: int

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


export_definitions(globals())

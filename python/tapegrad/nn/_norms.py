"""Normalisation layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from .. import _dtypes
from .._bound import tensor as ops
from .._exports import export_definitions
from .._ops._arguments import as_list
from .._tensor import Tensor
from . import functional as F
from ._factory import Factory
from ._module import Module

if TYPE_CHECKING:
    from .._types import DeviceLike, Ints


class _Affine(Module):
    def _build(self, shape: Ints, has_weight: bool, has_bias: bool, make: Factory) -> None:
        self.weight = make.full(shape, 1) if has_weight else None
        self.bias = make.full(shape, 0) if has_weight and has_bias else None


class LayerNorm(_Affine):
    """`functional.layer_norm`, with a weight and a bias of its own."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.normalized_shape, self.eps = tuple(as_list(normalized_shape)), eps
        self._build(normalized_shape, elementwise_affine, bias, Factory(device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class RMSNorm(Module):
    """`functional.rms_norm`, with a weight of its own."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.normalized_shape, self.eps = tuple(as_list(normalized_shape)), eps
        self.weight = Factory(device, dtype).full(normalized_shape, 1) if elementwise_affine else None

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class GroupNorm(_Affine):
    """`functional.group_norm`, with a weight and a bias of its own."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self._build(num_channels, affine, True, Factory(device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"


class _ChannelNorm(_Affine):
    # The numbers of axes that an input may have.
    _ranks: ClassVar[tuple[int, ...]]
    num_features: int
    eps: float

    def _check(self, input: Tensor, channels: int = 1) -> None:
        if not isinstance(input, Tensor):
            raise TypeError(f"{type(self).__name__}: needs a tensor, not {type(input).__name__}")
        if input.ndim not in self._ranks or input.shape[channels] != self.num_features:
            needs = f"{' or '.join(map(str, self._ranks))} axes and {self.num_features} channels"
            raise ValueError(f"{type(self).__name__}: needs {needs}, not shape {input.shape}")

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}"


class _BatchNorm(_ChannelNorm):
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        self._build(num_features, affine, True, Factory(device, dtype))
        zeros = ops.zeros(num_features, dtype=dtype, device=device)
        starts = {
            "running_mean": zeros,
            "running_var": zeros + 1,
            "num_batches_tracked": ops.full((), 0, device=device),
        }
        for name, start in starts.items():
            self.register_buffer(name, start if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        self._check(input)
        mean, var, count = self.running_mean, self.running_var, self.num_batches_tracked
        if self.training and not self.track_running_stats:
            mean = var = count = None
        momentum = self.momentum
        if momentum is None:
            momentum = 1 / (count.item() + 1) if self.training and count is not None else 0.0
        output = F.batch_norm(
            input, mean, var, self.weight, self.bias, self.training or mean is None, momentum, self.eps
        )
        if self.training and count is not None:
            count += 1
        return output


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of `[batch, channels]` or `[batch, channels, length]`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of `[batch, channels, height, width]`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of `[batch, channels, depth, height, width]`."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.num_features, self.eps = num_features, eps
        self._build(num_features, affine, True, Factory(device, dtype))

    def forward(self, input: Tensor) -> Tensor:
        self._check(input, channels=1 - self._ranks[1])
        batch = input if input.ndim == self._ranks[1] else input.unsqueeze(0)
        return F.instance_norm(batch, weight=self.weight, bias=self.bias, eps=self.eps).reshape(input.shape)


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of `[batch, channels, length]`. The batch may be left out."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of `[batch, channels, height, width]`. The batch may be left out."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of `[batch, channels, depth, height, width]`. The batch may be left out."""

    _ranks = (4, 5)


export_definitions(globals())

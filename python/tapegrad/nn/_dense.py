"""Linear layers and embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from .. import _dtypes
from .._bound import primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor
from . import functional as F
from ._factory import Factory
from ._module import Module, Parameter

if TYPE_CHECKING:
    from .._core import Object
    from .._types import DeviceLike


class Linear(Module):
    """`input @ weight.T + bias`, from `[.., in_features]` to `[.., out_features]`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.in_features, self.out_features, make = in_features, out_features, Factory(device, dtype)
        self.weight = make.uniform((out_features, in_features), in_features)
        self.bias = make.uniform((out_features,), in_features) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        if self._native is not None:
            return primitive.forward(self._native, input)
        return F.linear(input, self.weight, self.bias)

    def _expect_replaceable(self, name: str) -> None:
        if self._native is not None and name in ("weight", "bias"):
            raise ValueError(f"{name!r} cannot be replaced while its layer has an adapter")

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get(name):
            self._expect_replaceable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._expect_replaceable(name)
        super().__delattr__(name)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Bilinear(Module):
    """`functional.bilinear`, with a weight and a bias of its own."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        make = Factory(device, dtype)
        self.weight = make.uniform((out_features, in1_features, in2_features), in1_features)
        self.bias = make.uniform((out_features,), in1_features) if bias else None

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        values = ops.randn(num_embeddings, embedding_dim, dtype=dtype, device=device)
        if padding_idx is not None:
            values[padding_idx] = 0
        self.weight = Parameter(values)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with this table."""
        table = cls(embeddings.size(0), embeddings.size(1), padding_idx=padding_idx, device=embeddings.device)
        table.weight = Parameter(embeddings, requires_grad=not freeze)
        return table

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class Embedding(_Table):
    """A vector for each index. One out of range is a fault."""

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class EmbeddingBag(_Table):
    """`functional.embedding_bag`, with a table of its own."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, device=device, dtype=dtype)
        self.mode = mode

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            padding_idx=self.padding_idx,
        )


class _OutputAndLoss(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """An output layer for many classes in order of frequency, whose rarer clusters cost less. A call waits."""

    _native: Object

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
    ) -> None:
        self._native = primitive.new_adaptive_softmax(
            in_features, n_classes, cutoffs, div_value, head_bias, device, None
        )

    def forward(self, input: Tensor, target: Tensor) -> _OutputAndLoss:
        """Each target's log-probability, and minus their mean."""
        return _OutputAndLoss(*primitive.adaptive_softmax_loss(self._native, input, target))

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        return primitive.forward(self._native, input)


export_definitions(globals())

"""Attention, and transformers. Their bool masks are PyTorch's: true where a key is hidden."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _dtypes
from .._bound import primitive
from .._bound import tensor as ops
from .._exports import export_definitions
from .._tensor import Tensor
from . import functional as F
from . import init
from ._activations import Dropout
from ._containers import ModuleList
from ._dense import Linear
from ._factory import Factory
from ._module import Module, Parameter, layer
from ._norms import LayerNorm

if TYPE_CHECKING:
    from .._types import DeviceLike


def _additive(mask: Tensor, dtype: _dtypes.dtype) -> Tensor:
    return ops.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf) if mask.dtype is _dtypes.bool else mask


class MultiheadAttention(Module):
    """Attention between projections, over `[positions, batch, width]` unless `batch_first`."""

    in_proj_weight: Parameter | None = None
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: a width of {embed_dim} does not divide into {num_heads} heads")
        self.embed_dim, self.num_heads, self.dropout, self.batch_first = embed_dim, num_heads, dropout, batch_first
        make, widths = Factory(device, dtype), {"q": embed_dim, "k": kdim or embed_dim, "v": vdim or embed_dim}
        shapes = {f"{name}_proj_weight": (embed_dim, width) for name, width in widths.items()}
        if set(widths.values()) == {embed_dim}:
            shapes = {"in_proj_weight": (3 * embed_dim, embed_dim)}
        for name, shape in shapes.items():
            # Xavier's bound.
            setattr(self, name, make.uniform(shape, sum(shape) / 6))
        self.in_proj_bias = make.full(3 * embed_dim, 0) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj.bias = make.full(embed_dim, 0) if bias else None

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        if self.in_proj_weight is None:
            weights: tuple[Tensor, ...] = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key is value:
            return F.linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        else:
            weights = self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return tuple(map(F.linear, (query, key, value), weights, biases))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights of the keys. `is_causal` needs no mask. Weights that nothing uses never run."""
        projected = self._projected(query, key, value)
        time = int(self.batch_first and query.ndim == 3)
        q, k, v = (own.unflatten(-1, (self.num_heads, -1)).movedim(time, -2) for own in projected)
        mask, padding, rate = attn_mask, key_padding_mask, self.dropout if self.training else 0.0
        if mask is not None and mask.ndim == 3 and query.ndim == 3:
            mask = mask.unflatten(0, (-1, self.num_heads))
        if padding is not None and padding.dtype is not _dtypes.bool:
            mask, padding = padding[..., None, None, :] + (0 if mask is None else _additive(mask, padding.dtype)), None
        weights = None
        if need_weights:
            weights = F.dropout(self._weights(q, k, mask, padding, is_causal), rate, rate > 0)
        if weights is not None and rate > 0:
            mixed = weights @ v
        else:
            visible = ~mask if mask is not None and mask.dtype is _dtypes.bool else mask
            mixed = F.scaled_dot_product_attention(q, k, v, visible, rate, is_causal, key_padding_mask=padding)
        output = self.out_proj(mixed.movedim(-2, time).flatten(-2))
        return output, weights.mean(-3) if weights is not None and average_attn_weights else weights

    @staticmethod
    def _weights(q: Tensor, k: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool) -> Tensor:
        scores = q @ k.mT / math.sqrt(q.size(-1))
        later = ops.ones(scores.shape[-2:], dtype=_dtypes.bool, device=q.device).triu(1) if is_causal else None
        for own in mask, None if padding is None else padding[..., None, None, :], later:
            scores = scores if own is None else scores + _additive(own, scores.dtype)
        return scores.softmax(-1)

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}"


class _Block(Module):
    """What an encoder's layer and a decoder's share. Each of its sublayers has a norm and a dropout by number."""

    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ValueError(f"activation must be 'relu', 'gelu' or a function, not {activation!r}")
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        for number in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype))
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation
        self.norm_first = norm_first

    def _residual(self, number: int, x: Tensor, sublayer: Callable[[Tensor], Any]) -> Any:
        norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
        return x + dropout(sublayer(norm(x))) if self.norm_first else norm(x + dropout(sublayer(x)))

    def _attend_to_itself(self, x: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool | None) -> Any:
        return self._residual(
            1, x, lambda y: self.self_attn(y, y, y, padding, False, mask, is_causal=bool(is_causal))[0]
        )

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    """Self-attention, and then a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = False,
    ) -> Any:
        return self._residual(
            2, self._attend_to_itself(src, src_mask, src_key_padding_mask, is_causal), self._feed_forward
        )


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, and then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Any:
        def recall(x: Tensor) -> Any:
            masks = memory_key_padding_mask, False, memory_mask
            return self.multihead_attn(x, memory, memory, *masks, is_causal=memory_is_causal)[0]

        x = self._attend_to_itself(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        return self._residual(3, self._residual(2, x, recall), self._feed_forward)


class _Stack(Module):
    def __init__(self, block: Module, num_layers: int, norm: Module | None) -> None:
        self.layers, self.norm = ModuleList(copy.deepcopy(block) for _ in range(num_layers)), norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        for block in self.layers:
            x = block(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of `encoder_layer`, which all start alike, and then any `norm`."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        return self._run(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """Copies of `decoder_layer`, which all start alike, and then any `norm`. It takes that layer's arguments."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Tensor, memory: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self._run(tgt, memory, *args, **kwargs)


class Transformer(Module):
    """An encoder and a decoder. Further keywords are those of their layers."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        encoding = TransformerEncoderLayer(d_model, nhead, *args, **kwargs)
        decoding = TransformerDecoderLayer(d_model, nhead, *args, **kwargs)
        norm = encoding.get_submodule("norm1")
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, copy.deepcopy(norm))
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, copy.deepcopy(norm))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: _dtypes.dtype | None = None
    ) -> Tensor:
        """−∞ at each later position, and otherwise 0."""
        return ops.full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)


@layer
class Rope(Module):
    """Turns pairs of a head's values by angles that grow with the position. Neighbours pair if `interleaved`."""

    head_size: int
    base: float = 10_000.0
    interleaved: bool = False

    def forward(self, input: Tensor, positions: Tensor | int = 0) -> Tensor:
        """For `[.., positions, head_size]`. `positions` is the first one, or all of them, shaped to broadcast."""
        rope = _rope(self.head_size, self.base, self.interleaved)
        if isinstance(positions, Tensor):
            return primitive.rope_at(rope, input, positions)
        return primitive.rope_from(rope, input, positions)


# Each keeps its frequencies on the device.
_rope = functools.lru_cache(primitive.new_rope)


class KvCache:
    """What each layer of a decoder has seen. It is written in place, so one plan serves every token."""

    def __init__(self) -> None:
        self._native = primitive.new_kv_cache()

    def __len__(self) -> int:
        return primitive.kv_cache_len(self._native)

    def positions(self, count: int, device: DeviceLike | None = None) -> Tensor:
        """Where the next `count` tokens stand, as `[1, count]`. Take them before a pass."""
        return primitive.kv_cache_positions(self._native, count, device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, *, scale: float | None = None) -> Tensor:
        """Adds `key` and `value` to those of `layer`, and gives the causal attention of `query` to them all."""
        return primitive.attend_cached(self._native, layer, query, key, value, scale)

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` positions."""
        primitive.truncate_kv_cache(self._native, length)


export_definitions(globals())

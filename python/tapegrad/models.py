"""Published models: loading, fine-tuning, saving and generation. Their parameters keep their published names."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from . import _devices, _dtypes, hub
from ._bound import primitive
from ._exports import export_definitions
from ._generators import Generator
from ._tensor import Tensor
from .nn import KvCache, Module

if TYPE_CHECKING:
    from ._core import Object
    from ._types import DeviceLike, Path


class _Published(Module):
    _kind: ClassVar[str]
    _native: Object

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls._kind = cls.__name__

    def __init__(self, config: Mapping[str, Any] | str, *, device: DeviceLike | None = None) -> None:
        """A model from scratch, by the contents of a `config.json`."""
        text = config if isinstance(config, str) else json.dumps(config)
        self._native = primitive.from_config(self._kind, text, device, None)

    @classmethod
    def from_pretrained(
        cls,
        model: Path,
        *,
        revision: str | None = None,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | Literal["auto"] | None = None,
        num_labels: int | None = None,
        untied: bool = False,
    ) -> Self:
        """Loads a folder, or a model from the hub, in float32 and in `eval` mode. "auto" keeps the files' dtype.

        `num_labels` gives a classifier a new head. `untied` gives a tied head a copy of the embedding.
        """
        loaded, keeps_dtype = object.__new__(cls), dtype == "auto"
        options: Any = None if keeps_dtype else dtype, keeps_dtype, num_labels, untied, device, None
        loaded._native = primitive.from_pretrained(cls._kind, hub.folder(model, revision), *options)
        return loaded.eval()

    def save_pretrained(self, folder: Path) -> None:
        """Writes a folder that its own library loads, with any adapters merged."""
        primitive.save_pretrained(self._native, folder)

    def gradient_checkpointing(self, enabled: bool = True) -> Self:
        """Sets whether each block is computed again in the backward pass, and not kept."""
        self._native = primitive.with_gradient_checkpointing(self._native, enabled)
        return self

    @property
    def device(self) -> _devices.device:
        return next(self.parameters()).device

    def extra_repr(self) -> str:
        return f"{sum(parameter.numel() for parameter in self.parameters()):,} parameters"


class _OfText(_Published):
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        return primitive.forward_tokens(self._native, (input_ids, (attention_mask, position_ids, token_type_ids)))

    @property
    def context(self) -> int:
        """The most tokens that a text may have."""
        return primitive.context(self._native)


class _OfTokens(_OfText):
    def loss(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
    ) -> Tensor:
        """The cross-entropy with `labels`, but for −100 and padding. A `CausalLm` takes its tokens by default."""
        if labels is None and not isinstance(self, CausalLm):
            raise TypeError(f"{type(self).__name__}.loss: needs labels")
        tokens = input_ids, (attention_mask, position_ids, token_type_ids)
        return primitive.loss_of_tokens(self._native, tokens, input_ids if labels is None else labels)


class _Classifier(_Published):
    @property
    def labels(self) -> list[str]:
        """The names of its classes."""
        return primitive.labels(self._native)

    @labels.setter
    def labels(self, names: Sequence[str]) -> None:
        self._native = primitive.with_labels(self._native, names)


class CausalLm(_OfTokens):
    """GPT-2, Llama, Mistral, Qwen or Gemma. It gives each next token's logits."""

    @property
    def vocab_size(self) -> int:
        return primitive.vocab_size(self._native)

    def forward_cached(self, input_ids: Tensor, cache: KvCache) -> Tensor:
        """The logits for tokens that follow those in `cache`, to which it adds them."""
        return primitive.forward_cached(self._native, input_ids, cache._native)

    def generate(
        self,
        prompts: Sequence[Sequence[int]] | Tensor,
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_tokens: Sequence[int] | None = None,
        model_defaults: bool = True,
        on_step: Callable[[list[int | None]], object] | None = None,
        generator: Generator | None = None,
    ) -> list[list[int]]:
        """Each prompt, unpadded and of any length, with its continuation. `on_step` sees each text's token as it comes.

        An option that is not set comes from the model's folder. It takes the likeliest token unless a temperature,
        `top_k` or `top_p` is set, or the folder says to sample.
        """
        sampling = temperature, top_k, top_p, repetition_penalty
        texts = [hub.token_list(prompt) for prompt in hub.token_list(prompts)]
        return primitive.generate(
            self._native, texts, max_new_tokens, *sampling, stop_tokens, model_defaults, on_step, self.device, generator
        )


class MaskedLm(_OfTokens):
    """BERT, RoBERTa or DistilBERT. It gives the logits of the word at each place."""


class TokenClassifier(_OfTokens, _Classifier):
    """BERT, RoBERTa or DistilBERT. It gives each token's logits."""


class TextClassifier(_OfText, _Classifier):
    """BERT, RoBERTa or DistilBERT. It gives each text's logits."""


class SentenceEncoder(_OfText):
    """BERT, RoBERTa or DistilBERT. It gives a vector for each text, pooled as its folder says."""

    def token_embeddings(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        """A vector for each token, for a head of your own."""
        return primitive.token_embeddings(self._native, (input_ids, (attention_mask, position_ids, token_type_ids)))


class ImageClassifier(_Classifier):
    """A ViT or a ResNet, from `transformers` or timm. It gives each image's logits."""

    def forward(self, images: Tensor) -> Tensor:
        return primitive.forward(self._native, images)

    def features(self, images: Tensor) -> Tensor:
        """What its head reads, for a head of your own."""
        return primitive.image_features(self._native, images)

    def preprocess(self, pixels: Tensor) -> Tensor:
        """Resizes, crops and normalises bytes `[batch, height, width, channels]`, as its folder says."""
        resized, size, is_bicubic = primitive.image_sizes(self._native, (pixels.size(1), pixels.size(2)))
        if pixels.dtype is not _dtypes.uint8:
            raise TypeError(f"preprocess: needs uint8, not {pixels.dtype}")
        mode = "bicubic" if is_bicubic else "bilinear"
        image = primitive.interpolate(pixels.movedim(3, 1).float(), resized, [], mode, False, True)
        image = image.round().clamp(0, 255).byte().movedim(1, 3)
        for axis, whole, part in zip((1, 2), resized, size, strict=True):
            image = image.narrow(axis, (whole - part) // 2, part)
        return primitive.normalize_pixels(self._native, image)


export_definitions(globals())

"""Downloads from Hugging Face, tokenizers and chat templates."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._bound import primitive
from ._tensor import Tensor

if TYPE_CHECKING:
    from ._core import Object
    from ._types import DeviceLike, Path

__all__ = ["Tokenizer", "folder"]


def folder(model: Path, revision: str | None = None) -> pathlib.Path:
    """`model` if that is a folder, and otherwise its folder in the hub's cache, downloaded as needed."""
    return primitive.hub_folder(model, revision)


def token_list(tokens: Any) -> Any:
    return tokens.tolist() if hasattr(tokens, "tolist") else tokens


class Tokenizer:
    """A published tokenizer, from `from_pretrained`."""

    def __init__(self, native: Object) -> None:
        self._native = native

    @classmethod
    def from_pretrained(cls, model: Path, *, revision: str | None = None) -> Tokenizer:
        """That of a folder, or of a model on the hub."""
        return cls(primitive.load_tokenizer(folder(model, revision)))

    def save_pretrained(self, folder: Path) -> None:
        primitive.save_tokenizer(self._native, folder)

    @property
    def eos_token_id(self) -> int | None:
        return primitive.eos_token_id(self._native)

    def token_id(self, token: str) -> int | None:
        return primitive.token_id(self._native, token)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return primitive.encode(self._native, text, add_special_tokens)

    def decode(self, token_ids: Sequence[int] | Tensor, skip_special_tokens: bool = False) -> str:
        return primitive.decode(self._native, token_list(token_ids), skip_special_tokens)

    def __call__(
        self,
        text: str | Sequence[str],
        text_pair: str | Sequence[str] | None = None,
        *,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        device: DeviceLike | None = None,
    ) -> dict[str, Tensor]:
        """A padded batch, as the keywords of a model: `input_ids`, and any `attention_mask` and `token_type_ids`."""
        texts = [text] if isinstance(text, str) else list(text)
        pairs = [text_pair] if isinstance(text_pair, str) else None if text_pair is None else list(text_pair)
        if pairs is not None and len(pairs) != len(texts):
            raise ValueError(f"there are {len(texts)} texts, but {len(pairs)} to pair them with")
        batch = primitive.encode_batch(self._native, texts, pairs, max_length, pad_to_multiple_of, device)
        names = "input_ids", "attention_mask", "token_type_ids"
        return {name: own for name, own in zip(names, batch, strict=True) if own is not None}

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]],
        *,
        tokenize: bool = True,
        add_generation_prompt: bool = False,
        **variables: Any,
    ) -> Any:
        """A chat as the model's template writes it: as tokens, or as text. Further keywords are the template's."""
        chat = json.dumps([conversation, variables])
        return (primitive.chat_tokens if tokenize else primitive.chat_text)(self._native, chat, add_generation_prompt)

    def label_chat(self, conversation: Sequence[Mapping[str, Any]], **variables: Any) -> tuple[list[int], list[int]]:
        """A chat's tokens, and labels that are −100 but for the assistant's."""
        return primitive.label_chat(self._native, json.dumps([conversation, variables]))

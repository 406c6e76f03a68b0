#!/usr/bin/env python3
"""Writes tests/fixtures/files, with PyTorch's and NumPy's own files, and tests/fixtures/tokenizers, with what
transformers makes of the tokenizers and the chat templates there."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoTokenizer

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures"
FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
WIDENED = {"int8": torch.int32, "int16": torch.int32, "uint16": torch.int32, "uint32": torch.int64}
WIDENED |= {"uint64": torch.int64} | dict.fromkeys(FLOAT8, torch.float32)


def widened(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    wide = {name: own.to(WIDENED.get(str(own.dtype)[6:], own.dtype)) for name, own in tensors.items()}
    return {name: own.detach().clone(memory_format=torch.contiguous_format) for name, own in wide.items()}


def write_files(folder: Path) -> None:
    """Each X.pt, X.npz or X.safetensors holds what X-wide.safetensors does."""
    torch.manual_seed(0)
    narrow = {name: torch.arange(256, dtype=torch.uint8).view(getattr(torch, name)) for name in FLOAT8}
    for name in ["int8", "int16", "uint16", "uint32", "uint64"]:
        limits = torch.iinfo(getattr(torch, name))
        narrow[name] = torch.tensor([limits.min, 1, min(limits.max, 2**63 - 1)], dtype=getattr(torch, name))
    save_file(narrow, folder / "narrow.safetensors")
    torch.save(narrow, folder / "narrow.pt")
    save_file(widened(narrow), folder / "narrow-wide.safetensors")

    model, base = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)), torch.randn(2, 3, 4)
    views = {"permuted": base.permute(2, 0, 1), "part": base[1, 1:, ::2], "repeated": base[0, 0].expand(2, 4)}
    views |= {"scalar": base[1, 2, 3], "empty": base[:, :0], "parameter": torch.nn.Parameter(base[0])}
    views |= {name: (base[0, 0] * 9).to(getattr(torch, name)) for name in ["half", "bfloat16", "int8", "long", "bool"]}
    others = {"epoch": 3, "loss": 0.5, "name": "é", "best": None, "size": base.shape, "seed": 2**70}
    state = {"model": model.state_dict(), "views": views, "moments": [{7: base[0]}, (base[1],)]} | others
    flat = {f"model.{name}": own for name, own in model.state_dict().items()} | {"moments.0.7": base[0]}
    flat |= {f"views.{name}": own for name, own in views.items()} | {"moments.1.0": base[1]}
    torch.save(state, folder / "state.pt")
    torch.save(state, folder / "state.protocol-5.pt", pickle_protocol=5)
    torch.save(state, folder / "state.legacy.pt", _use_new_zipfile_serialization=False)
    save_file(widened(flat), folder / "state-wide.safetensors")
    torch.save(base, folder / "lone.pt")
    save_file({"tensor": base}, folder / "lone-wide.safetensors")
    torch.save(model, folder / "refused-module.pt")
    torch.save({"w": torch._neg_view(base)}, folder / "refused-negated.pt")
    torch.save({"w": base[0, 0, 0].expand(2**20, 2**20)}, folder / "refused-repeated.pt")

    values = base.double().numpy()
    arrays: dict[str, Any] = {"x": values, "fortran": np.asfortranarray(values, ">f4"), "a/b": values.astype("i2")}
    np.savez(folder / "arrays.npz", **arrays)
    np.savez_compressed(folder / "arrays.compressed.npz", names=np.array(["cat", "dog"]), **arrays)
    save_file(widened({"x": base.double(), "fortran": base, "a/b": base.short()}), folder / "arrays-wide.safetensors")

    single, double = torch.complex(base[0], base[1]).t(), torch.complex(base[1].double() / 3, base[0].double())[1:]
    torch.save({"single": single, "double": double}, folder / "complex.pt")
    np.savez(folder / "complex.npz", single=single.numpy().astype(">c8"), double=double.numpy())
    pairs = widened({"single": single, "double": torch.view_as_real(double)})
    save_file(pairs, folder / "complex-wide.safetensors", {"complex128:double": "true"})


TEXTS = ["The film was fine, [MASK] <mask> fine!", "Café  dull\n東京", "duller"]
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] the film was fine dull ##er cafe , ! good bad a it very plot 東 not ##s"
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>", "<|eot_id|>"]
TOOL = {"name": "tide", "description": 'Says <it\'s> é "so"', "parameters": {"b": [1, 2.5, None], "a": {}}}
TOOLS = [{"type": "function", "function": TOOL}]
TURNS = [("system", "Be brief."), ("user", " When is high tide?\n"), ("assistant", "<think>\nHm.\n</think>\n\nAt six.")]
TURNS += [("user", "And {{ low }} <é>?"), ("assistant", "<think>\nSo.\n</think>\n\nAt noon.")]


def write_tokenizers(folder: Path) -> None:
    """The templates are not written here. They imitate the features that each family's own uses."""
    for name in ["bert", "roberta", "chat"]:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    (folder / "bert/vocab.txt").write_text(WORDS.replace(" ", "\n") + "\n")
    (folder / "bert/tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "model_max_length": 12}\n')
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(TEXTS * 2, 280, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    pairs.save_model(str(folder / "roberta"))
    (folder / "roberta/tokenizer_config.json").write_text('{"tokenizer_class": "RobertaTokenizer"}\n')
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator([text for _, text in TURNS] * 2, 280, special_tokens=SPECIAL)
    pairs.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A $B:1", [("<s>", 0)])
    pairs.save(str(folder / "chat/tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "chat/tokenizer_config.json").write_text(json.dumps(config | {"pad_token": "</s>"}) + "\n")

    messages = [{"role": role, "content": content} for role, content in TURNS]
    answers: dict[str, Any] = {"texts": TEXTS, "messages": messages, "tools": TOOLS}
    for name in ["bert", "roberta", "chat"]:
        tokenizer = AutoTokenizer.from_pretrained(folder / name)
        options = {"padding": True, "truncation": True, "max_length": 11, "return_token_type_ids": True}
        whole = tokenizer(TEXTS).input_ids
        answers[name] = {
            "whole": whole,
            "decoded": tokenizer.batch_decode(whole),
            "batch": dict(tokenizer(TEXTS, **options)),
            "pairs": dict(tokenizer(TEXTS, TEXTS[1:] + TEXTS[:1], **options)),
        }
    for template in sorted(folder.glob("templates/*.jinja")):
        given = {"chat_template": template.read_text(), "tokenize": False}
        answers[template.stem] = [
            tokenizer.apply_chat_template(messages, **given),
            tokenizer.apply_chat_template(messages[1:4], add_generation_prompt=True, enable_thinking=False, **given),
            tokenizer.apply_chat_template(messages[:2], tools=TOOLS, add_generation_prompt=True, **given),
        ]
    lines = (f"{json.dumps(name)}: {json.dumps(own, ensure_ascii=False)}" for name, own in answers.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    (FIXTURES / "files").mkdir(exist_ok=True)
    write_files(FIXTURES / "files")
    write_tokenizers(FIXTURES / "tokenizers")

#!/usr/bin/env python3
"""Compares tapegrad with transformers on published models, in f32, and fails if they disagree.

    cargo build --release --features hub --example parity --example lm
    python3 scripts/parity.py HuggingFaceTB/SmolLM2-135M distilbert/distilgpt2

TAPEGRAD_DEVICE chooses our device. PyTorch runs on the CPU.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

ROOT = Path(__file__).resolve().parent.parent
# As in examples/parity/main.rs.
STEPS, LR, PROMPT_TOKENS, NEW_TOKENS = 10, 1e-4, 8, 32
TEXT = (
    "The harbour was quiet by the time the last ferry came in. Two gulls argued over a crust on the pier, and the "
    "woman who sold tickets had already pulled down her shutter. Nobody had told the passengers that the road to the "
    "village was closed, so they stood about with their bags, looking at the hills and at one another. "
    "At length an old man pointed to a path behind the boathouse, and said that it was only three miles, "
    "most of it uphill. They set off in single file, and it began to rain before they reached the first gate.\n"
    "\n1. Keep left at the 14th post.\n  2. Café Élan opens at 07:30.\n"
)
# What differs, by how much, and how much it may.
Difference = tuple[str, float, float]


def load(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def encode(folder: Path) -> Tensor:
    return torch.tensor(AutoTokenizer.from_pretrained(folder)(TEXT, add_special_tokens=False).input_ids)


def relative(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).double().norm() / theirs.double().norm())


def gradients(model: Any, tokens: Tensor, is_stock: bool) -> dict[str, Tensor]:
    """The stock loss, or the same through `logsumexp`, which sums a wide row more exactly on the CPU."""
    output = model(tokens, labels=tokens if is_stock else None)
    logits = output.logits[:, :-1]
    loss = output.loss if is_stock else (logits.logsumexp(2) - logits.gather(2, tokens[:, 1:, None])[..., 0]).mean()
    names, params = zip(*model.named_parameters())
    return dict(zip(names, torch.autograd.grad(loss, params)))


def worst(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> float:
    return float(np.max([relative(ours[name], gradient) for name, gradient in theirs.items()]))


def compare(folder: Path, examples: Path, scratch: Path) -> Iterator[Difference]:
    tokens = encode(folder)[:96].reshape(2, 48)
    np.save(scratch / "tokens.npy", tokens.numpy())
    subprocess.run([examples / "parity", folder, scratch / "tokens.npy", scratch / "ours"], check=True)
    ours, model = load_file(scratch / "ours"), load(folder)

    prompt = tokens[:1, :PROMPT_TOKENS]
    greedy = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=None, pad_token_id=0)
    yield "greedy tokens that differ", int((greedy != ours["greedy"]).sum()), 0
    yield "worst gradient", worst(ours, gradients(model, tokens, is_stock=False)), 1e-3
    # The stock loss's gradients may themselves be over 1e-3 from the truth, so they are only reported.
    stock, exact = gradients(model, tokens, is_stock=True), gradients(load(folder).double(), tokens, is_stock=False)
    yield "worst gradient against f64", worst(ours, exact), 1e-3
    yield "worst gradient against the stock loss's", worst(ours, stock), math.inf
    yield "the stock loss's against f64", worst(stock, exact), math.inf
    del stock, exact
    optimizer, losses = torch.optim.AdamW(model.parameters(), LR), []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        if step == 0:
            yield "loss", abs(float(ours["losses"][0] - loss.detach())), 1e-4
        optimizer.step()
        losses.append(loss.detach())
    yield "worst loss of ten steps", float((ours["losses"] - torch.stack(losses)).abs().max()), 1e-3


def hand_back(start: list[str], examples: Path, scratch: Path) -> Iterator[Difference]:
    """Trains with `lm`, and has transformers evaluate the result."""
    text = scratch / "text.txt"
    text.write_text(TEXT)
    for label, flags in {"tuned": [], "with LoRA": ["--lora", "4"]}.items():
        if flags and not start:
            continue
        with tempfile.TemporaryDirectory() as out:
            train = ["train", "--text", str(text), "--out", out, "--steps", "5", "--context", "48", "--batch", "2"]
            subprocess.run([examples / "lm", *train, *start, *flags], check=True, stdout=subprocess.DEVNULL)
            printed = subprocess.check_output([examples / "lm", "eval", "--model", out, "--text", text], text=True)
            model, tokens, total = load(Path(out)), encode(Path(out)), 0.0
            context = model.config.max_position_embeddings
            for inputs, labels in zip(tokens[:-1].split(context), tokens[1:].split(context)):
                logits = model(inputs[None]).logits[0].detach()
                total += float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"))
            yield f"lm eval, {label}", abs(float(printed.removeprefix("loss ")) - total / (len(tokens) - 1)), 1e-4


def folder_of(model: str, has_random_weights: bool, scratch: Path) -> Path:
    patterns = ["*.json", "merges.txt", "model*.safetensors"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns))
    if not has_random_weights:
        return folder
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(scratch / "random")
    AutoTokenizer.from_pretrained(folder).save_pretrained(scratch / "random")
    return scratch / "random"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="folders or names on the hub")
    parser.add_argument("--examples", type=Path, default=ROOT / "target/release/examples", help="where they were built")
    parser.add_argument("--random-weights", action="store_true", help="use only each config and tokenizer")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    agree = True
    for model in [*arguments.models, None]:
        with tempfile.TemporaryDirectory() as temporary:
            scratch, differences, start = Path(temporary), [], []
            if model:
                folder = folder_of(model, arguments.random_weights, scratch)
                differences, start = [*compare(folder, arguments.examples, scratch)], ["--model", str(folder)]
            differences += hand_back(start, arguments.examples, scratch)
        agree &= all(size <= allowed for _, size, allowed in differences)
        print(json.dumps({"model": model or "from scratch"} | {what: size for what, size, _ in differences}), flush=True)
    sys.exit(0 if agree else "they disagree")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Compares each kind of model with transformers, timm, sentence-transformers and PEFT in f32, both ways.

    cargo build --release --features hub --example parity
    python3 scripts/model_parity.py dslim/bert-base-NER timm/resnet18.a1_in1k tests/fixtures/models/*/

It prints a line of relative differences for each model, and fails if one is too large. TAPEGRAD_DEVICE chooses our
device. PyTorch runs on the CPU.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import peft
import torch
from huggingface_hub import snapshot_download
from references import Reference, randomize_adapters
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoTokenizer
from transformers.utils import logging

ROOT = Path(__file__).resolve().parent.parent
# As in examples/parity/tasks.rs.
NEW_TOKENS = 12
TEXTS = [
    "Ingrid took the last ferry from Bergen, and it was duller than it was long.",
    "A fine film.",
    "Café Élan opens at 07:30; 東京 doesn't.",
]
OUTPUTS, GRADIENTS = 1e-4, 1e-3
# A gradient below this share of the largest is measured against that share. A key's bias has only rounding errors.
FLOOR = 1e-4
# What differs, by how much, and how much it may.
Difference = tuple[str, float, float]


def relative(ours: Tensor, theirs: Tensor, floor: float = 0.0) -> float:
    return float((ours - theirs.detach()).double().norm() / max(float(theirs.detach().double().norm()), floor))


def inputs_for(reference: Reference, folder: Path, has_tokenizer: bool) -> dict[str, Tensor]:
    if reference.task == "images":
        if reference.is_timm:
            channels, *size = reference.model.pretrained_cfg["input_size"]
        else:
            config = reference.model.config
            side = getattr(config, "image_size", 224)
            channels, size = config.num_channels, [side, side] if isinstance(side, int) else side
        return {"pixel_values": torch.randn(2, channels, *size)}
    if has_tokenizer:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    mask = (torch.arange(9) < torch.tensor([[9], [2], [6]])).long()
    tokens = torch.randint(4, reference.model.config.get_text_config().vocab_size, mask.shape)
    return {"input_ids": tokens * mask + 1 - mask, "attention_mask": mask}


def worst_gradient(ours: dict[str, Tensor], reference: Reference, inputs: dict[str, Tensor], upstream: Tensor) -> float:
    gradients = reference.gradients((reference(inputs) * upstream).sum())
    gradients = {name.removeprefix("language_model."): own for name, own in gradients.items() if own.any()}
    floor = FLOOR * max(float(own.norm()) for own in gradients.values())
    return max(relative(ours[f"grad/{name}"], own, floor) for name, own in gradients.items())


def compare(folder: Path, parity: Path, scratch: Path) -> Iterator[Difference]:
    torch.manual_seed(0)
    reference = Reference(folder)
    has_tokenizer = (folder / "tokenizer_config.json").exists()
    inputs = inputs_for(reference, folder, has_tokenizer)
    outputs = reference(inputs)
    # What a decoder gives at padding depends on how its attention is computed.
    is_text = inputs["attention_mask"][..., None] if reference.task == "causal-lm" else torch.ones(())
    upstream = torch.randn(outputs.shape) * is_text

    def ours(upstream: Tensor, *flags: str | Path) -> dict[str, Tensor]:
        save_file(inputs | {"upstream": upstream.contiguous()}, scratch / "inputs")
        command = [parity, folder, scratch / "inputs", scratch / "ours", "--task", reference.task, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return {name: own.clone() for name, own in load_file(scratch / "ours").items()}

    def difference(what: str, ours: Tensor, theirs: Tensor) -> Difference:
        return what, relative(ours * is_text, theirs * is_text), OUTPUTS

    found = ours(upstream, "--tuned", scratch / "tuned", *(["--texts", *TEXTS] if has_tokenizer else []))
    yield difference("outputs", found["outputs"], outputs)
    if has_tokenizer:
        again = inputs_for(reference, scratch / "tuned", True)["input_ids"]
        wrong = ((found["input_ids"] != again) * inputs["attention_mask"]).sum()
        yield "tokens that differ", int(wrong), 0
        # A model's own class may rebuild the tokenizer otherwise than its file says.
        yield "from those of its own class", float(not again.equal(inputs["input_ids"])), reference.task == "causal-lm"
    if reference.task == "causal-lm":
        shifts = (1 - inputs["attention_mask"]).sum(1).tolist()
        left = {name: torch.stack([*map(torch.roll, own, shifts)]) for name, own in inputs.items()}
        texts = reference.model.generate(**left, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=0)
        rows = [(found[f"greedy/{row}"], texts[row, shift:]) for row, shift in enumerate(shifts)]
        wrong = sum((own != theirs[: len(own)]).sum() + theirs[len(own) :].count_nonzero() for own, theirs in rows)
        yield "greedy tokens that differ", int(wrong), 0
    if any(name.endswith(".output") for name in found):
        # One ReLU that rounds to the other side of zero changes a gradient by about 1e-3.
        yield "gradient across corners", worst_gradient(found, reference, inputs, upstream), math.inf
        reference = Reference(folder)
        for name, module in reference.model.named_modules():
            if (pinned := found.get(f"{name}.output")) is not None:
                module.register_forward_hook(lambda _, __, own, pinned=pinned: pinned + (own - own.detach()))
    yield "gradient", worst_gradient(found, reference, inputs, upstream), GRADIENTS

    yield "tuning's effect is missing", float(relative(found["tuned"], outputs) < 10 * OUTPUTS), 0
    yield difference("tuned", found["tuned"], Reference(scratch / "tuned")(inputs))
    if reference.task in ("texts", "tokens", "images"):
        new = ours(torch.randn(*outputs.shape[:-1], 7), "--classes", "7", "--tuned", scratch / "new")
        yield difference("new head", new["tuned"], Reference(scratch / "new")(inputs))
    if not (scratch / "tuned/peft").exists():
        return
    reference = Reference(folder)
    peft.PeftModel.from_pretrained(reference.model, scratch / "tuned/peft").eval()
    yield difference("our adapters", found["tuned"], reference(inputs))

    reference, config = Reference(folder), json.loads((scratch / "tuned/peft/adapter_config.json").read_text())
    shared = {name: config[name] for name in ["task_type", "target_modules", "modules_to_save", "fan_in_fan_out"]}
    adapted = peft.get_peft_model(reference.model, peft.LoraConfig(r=3, lora_alpha=2, use_rslora=True, **shared)).eval()
    randomize_adapters(adapted)
    adapted.save_pretrained(scratch / "theirs")
    yield difference("PEFT's adapters", ours(upstream, "--adapters", scratch / "theirs")["outputs"], reference(inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", help="folders or names on the hub")
    parser.add_argument("--parity", type=Path, default=ROOT / "target/release/examples/parity", help="the program")
    arguments = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    agree = True
    for model in arguments.models:
        patterns = ["*.json", "*.txt", "model*.safetensors"]
        folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns))
        with tempfile.TemporaryDirectory() as scratch:
            differences = list(compare(folder.absolute(), arguments.parity, Path(scratch)))
        failed = [what for what, size, allowed in differences if not size <= allowed]
        sizes = {what: float(f"{size:.2g}") for what, size, _ in differences}
        print(json.dumps({"model": model, "failed": failed} | sizes), flush=True)
        agree &= not failed
    sys.exit(0 if agree else "they disagree")


if __name__ == "__main__":
    main()

"""Published models in their own libraries, for model_parity.py and model_fixtures.py."""

import json
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from torch import Tensor

# Each task's name in the `parity` example, how its classes' names end, and what loads them.
TASKS = [
    ("texts", "ForSequenceClassification", transformers.AutoModelForSequenceClassification),
    ("tokens", "ForTokenClassification", transformers.AutoModelForTokenClassification),
    ("masked-lm", "ForMaskedLM", transformers.AutoModelForMaskedLM),
    ("images", "ForImageClassification", transformers.AutoModelForImageClassification),
    ("causal-lm", "ForCausalLM", transformers.AutoModelForCausalLM),
    ("causal-lm", "LMHeadModel", transformers.AutoModelForCausalLM),
    ("causal-lm", "ForConditionalGeneration", transformers.AutoModelForCausalLM),
]


class Reference:
    """A folder's model, in eval mode."""

    def __init__(self, folder: Path, dtype: Any = torch.float32) -> None:
        config = json.loads((folder / "config.json").read_text())
        self.is_timm = "architecture" in config
        self.sentences: Any = None
        self.model: Any
        if self.is_timm:
            self.task, self.model = "images", timm.create_model(f"local-dir:{folder}", pretrained=True)
        elif (folder / "modules.json").exists():
            self.sentences = SentenceTransformer(str(folder), device="cpu")
            self.task, self.model = "sentences", self.sentences[0].auto_model
        else:
            [(self.task, auto)] = [
                (task, auto) for task, end, auto in TASKS if config["architectures"][0].endswith(end)
            ]
            self.model, report = auto.from_pretrained(folder, dtype=dtype, output_loading_info=True)
            if report["missing_keys"]:
                raise ValueError(f"{folder} lacks {report['missing_keys']}")
        self.model.to(dtype).eval()
        self.dtype = dtype

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor:
        if "pixel_values" in inputs:
            output = self.model(inputs["pixel_values"].to(self.dtype))
            return output if self.is_timm else output.logits
        if self.sentences is not None:
            return self.sentences(dict(inputs))["sentence_embedding"]
        return self.model(**inputs).logits

    def gradients(self, loss: Tensor) -> dict[str, Tensor]:
        """By the names that the parameters have in a file. It leaves them in the parameters' place."""
        params = dict(self.model.named_parameters())
        gradients = torch.autograd.grad(loss, list(params.values()), materialize_grads=True)
        for param, gradient in zip(params.values(), gradients, strict=True):
            param.data = gradient.contiguous()
        if self.is_timm:
            return {name: param.data for name, param in params.items()}
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            saved = load_file(Path(folder, "model.safetensors"))
        is_buffer = ("running_mean", "running_var", "num_batches_tracked")
        plain = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): own for name, own in saved.items()}
        return {name: own.clone() for name, own in plain.items() if not name.endswith(is_buffer)}


def randomize_adapters(model: Any) -> None:
    """So that they, and the layers that PEFT saves whole, have an effect."""
    for param in model.parameters():
        if param.requires_grad:
            param.data += 0.1 * torch.randn_like(param) * min(1.0, 4 / param.shape[-1] ** 0.5)

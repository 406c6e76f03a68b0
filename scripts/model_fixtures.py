#!/usr/bin/env python3
"""Writes tests/fixtures/models: tiny random models as their own libraries save them, and what those compute in f64.

It needs torch, transformers, timm, sentence-transformers and peft.
"""

import json
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import peft
import timm
import torch
import torch.nn.functional as F
import transformers
from references import Reference, randomize_adapters
from safetensors.torch import save_file
from torch import Tensor

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/models"
Named = Iterator[tuple[str, Tensor]]
VOCABULARY, CLASSES, IGNORED = 23, 3, -100

TEXT: dict[str, Any] = {"vocab_size": VOCABULARY, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER = TEXT | {"intermediate_size": 6, "num_key_value_heads": 1, "max_position_embeddings": 32, "sliding_window": 4}
DECODER |= {"bos_token_id": 2, "eos_token_id": None}
ENCODER = TEXT | {"intermediate_size": 6, "max_position_embeddings": 14, "layer_norm_eps": 1e-3, "num_labels": CLASSES}
WINDOWS = {"use_sliding_window": True, "max_window_layers": 1}
GEMMA = {
    "head_dim": 6,
    "query_pre_attn_scalar": 3,
    "final_logit_softcapping": 2.5,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 500.0, "factor": 8.0},
    },
}
FAMILIES = {
    "Bert": ENCODER,
    "Roberta": ENCODER | {"type_vocab_size": 1},
    "DistilBert": TEXT | {"hidden_dim": 6, "max_position_embeddings": 14, "num_labels": CLASSES},
}
HEADS = {"texts": "ForSequenceClassification", "tokens": "ForTokenClassification", "words": "ForMaskedLM"}
RESNET = {"embedding_size": 3, "hidden_sizes": [4, 8], "depths": [2, 1], "num_labels": CLASSES}
# Each folder's class in transformers, and its settings.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mistral": ("MistralForCausalLM", DECODER),
    "qwen2": ("Qwen2ForCausalLM", DECODER | WINDOWS | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", DECODER | WINDOWS | {"head_dim": 6}),
    "gemma3": ("Gemma3ForCausalLM", DECODER | GEMMA),
    **{f"{name.lower()}-{task}": (name + end, own) for name, own in FAMILIES.items() for task, end in HEADS.items()},
    "bert-sentences": ("BertModel", ENCODER),
    "vit": ("ViTForImageClassification", ENCODER | {"image_size": [9, 12], "patch_size": [4, 3]}),
    "resnet-basic": ("ResNetForImageClassification", RESNET | {"layer_type": "basic", "hidden_act": "silu"}),
    "resnet-bottleneck": (
        "ResNetForImageClassification",
        RESNET | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True, "hidden_sizes": [8, 12]},
    ),
}
SLIM = {"in_chans": 1, "layers": [1, 2, 1, 1], "channels": [4, 4, 4, 4]}
TIMM: dict[str, tuple[str, dict[str, Any]]] = {
    "timm-resnet": ("resnet18", SLIM),
    "timm-resnext": ("resnext50_32x4d", SLIM | {"cardinality": 2, "base_width": 32}),
    "timm-vit": ("vit_tiny_patch16_224", {"embed_dim": 8, "depth": 2, "num_heads": 2, "patch_size": 4, "img_size": 8}),
}
ADAPTERS: dict[str, dict[str, Any]] = {
    "qwen3": {
        "task_type": "CAUSAL_LM",
        "target_modules": r".*\.(q|v|up)_proj",
        "use_rslora": True,
        "rank_pattern": {"v_proj": 1},
        "alpha_pattern": {"layers.1.mlp.up_proj": 5},
    },
    "distilbert-texts": {"task_type": "SEQ_CLS", "target_modules": ["q_lin", "lin2"], "bias": "lora_only"},
    "vit": {"target_modules": ["q_proj", "o_proj", "fc2"], "modules_to_save": ["classifier"]},
}


def randomize(model: Any) -> None:
    for name, value in model.state_dict().items():
        if name.endswith("running_var"):
            value.uniform_(0.5, 2)
        elif name.endswith("running_mean"):
            # Below zero, so that a few channels of ReLU do not all die.
            value.uniform_(-1, 0)
        elif value.is_floating_point():
            spread = 0.4 if value.dim() < 4 else value[0].numel() ** -0.5
            value.copy_((value if value.dim() == 1 else 0) + spread * torch.randn(value.shape))


def save(name: str, folder: Path) -> None:
    if name in TIMM:
        architecture, arguments = TIMM[name]
        model = timm.create_model(architecture, num_classes=CLASSES, **arguments)
        randomize(model)
        inputs = {"input_size": [1, 64, 48], "mean": [0.4], "std": [0.2], "crop_mode": "squash"}
        data_config = inputs if "resn" in name else None
        timm.models.save_for_hf(model, folder, safe_serialization=True, data_config=data_config)
        return
    kind = getattr(transformers, MODELS[name][0])
    model = kind(kind.config_class(**MODELS[name][1]))
    randomize(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    if name == "bert-sentences":
        steps = enumerate([("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")])
        prefix = "sentence_transformers.models."
        modules = [{"idx": at, "name": str(at), "path": path, "type": prefix + own} for at, (path, own) in steps]
        (folder / "modules.json").write_text(json.dumps(modules, indent=1) + "\n")
        (folder / "1_Pooling").mkdir()
        pooling = {"word_embedding_dimension": 8, "pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling) + "\n")
        (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n")


def inputs_for(name: str) -> dict[str, Tensor]:
    if "vit" in name or "resn" in name:
        size = {"vit": [3, 9, 12], "timm-vit": [3, 8, 8]}.get(name, [1, 64, 48] if name in TIMM else [3, 20, 17])
        # Few different values, so that the file compresses.
        return {"pixel_values": torch.randint(-8, 9, (3, *size)) / 4}
    mask = (torch.arange(11) < torch.tensor([[11], [3], [7]])).long()
    tokens = torch.where(mask == 1, torch.randint(2, VOCABULARY, mask.shape), int(name.startswith("roberta")))
    types = {"token_type_ids": (torch.arange(11) > 4) * mask} if name.startswith("bert") else {}
    return {"input_ids": tokens, "attention_mask": mask} | types


def generation(model: Any, inputs: dict[str, Tensor]) -> Named:
    shifts = (1 - inputs["attention_mask"]).sum(1).tolist()
    left = {name: torch.stack([*map(torch.roll, own, shifts)]) for name, own in inputs.items()}
    for label, penalty in {"greedy": 1.0, "penalized": 1.7}.items():
        # The penalty counts the padding too, so that repeats each text's first token.
        left["input_ids"] = torch.where(left["attention_mask"] == 1, left["input_ids"], inputs["input_ids"][:, :1])
        yield label, model.generate(**left, max_new_tokens=12, repetition_penalty=penalty, pad_token_id=0)[:, -12:]
    options = {"temperature": 1.6, "top_k": 9, "top_p": 0.8, "repetition_penalty": 1.3, "do_sample": True}
    drawn = model.generate(**left, max_new_tokens=1, output_scores=True, return_dict_in_generate=True, **options)
    yield "probabilities", drawn.scores[0].softmax(1)
    positions = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 1, 0, 1, 2]])
    yield "position_ids", positions
    yield "packed", model(inputs["input_ids"][:1], position_ids=positions, use_cache=False).logits


def answers(name: str, folder: Path) -> Named:
    inputs, reference = inputs_for(name), Reference(folder, torch.float64)
    yield from inputs.items()
    outputs = reference(inputs)
    yield "outputs", outputs
    if reference.task == "causal-lm":
        yield from generation(reference.model, inputs)
    if "resn" in name:
        reference.model.train()
        outputs = reference(inputs)
    labels = torch.randint(outputs.shape[-1], outputs.shape[:-1])
    if outputs.dim() == 2:
        loss = F.cross_entropy(outputs, labels)
    else:
        labels[:, 4] = IGNORED
        loss = reference.model(**inputs, labels=labels.masked_fill(inputs["attention_mask"] == 0, IGNORED)).loss
    yield from {"labels": labels, "loss": loss}.items()
    yield from ((f"grad/{name}", gradient) for name, gradient in reference.gradients(loss).items())
    if name in ADAPTERS:
        reference = Reference(folder)
        reference.model.name_or_path = reference.model.config.name_or_path = name
        adapted = peft.get_peft_model(reference.model, peft.LoraConfig(r=2, lora_alpha=3, **ADAPTERS[name])).eval()
        randomize_adapters(adapted)
        adapted.save_pretrained(folder / "peft", save_embedding_layers=False)
        (folder / "peft/README.md").unlink()
        yield "adapted", reference(inputs)
    yield "in_bf16", Reference(folder, torch.bfloat16)(inputs)


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in [*MODELS, *TIMM]:
        torch.manual_seed(0)
        save(name, FOLDER / name)
        found = {key: own.float() if own.is_floating_point() else own for key, own in answers(name, FOLDER / name)}
        stored = {key: own.detach().contiguous().clone() for key, own in found.items()}
        save_file(stored, FOLDER / name / "answers.safetensors")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Writes what PyTorch and transformers compute for the tests of layers and language models.

Everything is computed in f64 and stored as f32, in tests/fixtures/.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fixtures import ROOT, stored, upstream
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM

FIXTURES = ROOT / "tests/fixtures"
Call = Callable[[Any, Tensor], Any]
Named = Iterator[tuple[str, Tensor]]


def flat(value: Any) -> Tensor:
    return value.flatten() if isinstance(value, Tensor) else torch.cat([flat(part) for part in value])


def plain(layer: nn.Module, x: Tensor) -> Any:
    return layer(x)


def train_twice_then_evaluate(layer: nn.Module, x: Tensor) -> list[Tensor]:
    return [layer(x), layer(x * 2 + 1), layer.eval()(x)]


def last_is_padding(batch: int, keys: int) -> Tensor:
    return torch.arange(keys) >= keys - torch.arange(batch)[:, None]


def later(size: int) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool).triu(1)


def losses_with_options(_: nn.Module, x: Tensor) -> list[Tensor]:
    weight, labels = torch.tensor([1.0, 3.0, 2.0]).double(), torch.tensor([2, 0, 1, 1])
    return [
        nn.NLLLoss(weight, ignore_index=0)(x, labels),
        nn.NLLLoss(reduction="none")(x, labels),
        nn.BCELoss(weight, reduction="none")(x.sigmoid(), x.cos().square()),
    ]


def packed(layer: nn.Module, x: Tensor, state: Any) -> Any:
    outputs, state = layer(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([2, 4, 1, 3]), True, False), state)
    return nn.utils.rnn.pad_packed_sequence(outputs, True)[0], state


def bags(layers: nn.ModuleList, x: Tensor) -> list[Tensor]:
    indices, offsets = torch.tensor([4, 2, 0, 1, 2, 2]), torch.tensor([0, 3, 3, 5])
    weighted = layers[0](indices, offsets, x)
    return [weighted] + [bag for layer in layers for bag in (layer(indices, offsets), layer(indices.view(3, 2)))]


def with_lora(model: nn.Module) -> nn.Module:
    adapted: nn.Module = inject_adapter_in_model(LoraConfig(r=2, lora_alpha=6, target_modules=["0", "2"]), model)
    return adapted


def layer_cases() -> dict[str, tuple[nn.Module, tuple[int, ...], Call]]:
    """As in tests/suite/nn/layers.rs."""
    deep: dict[str, Any] = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    cnn = nn.Sequential(
        nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.AvgPool2d(2, 1), nn.Tanh(),
        nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten(), nn.Linear(6, 2),
    )  # fmt: skip
    bare_norms = nn.ModuleList([
        nn.LayerNorm(5, elementwise_affine=False), nn.RMSNorm(5, 0.1, elementwise_affine=False),
        nn.GroupNorm(2, 4, affine=False), nn.GroupNorm(2, 4, bias=False), nn.BatchNorm1d(4, bias=False),
    ])  # fmt: skip
    return {
        "embedding": (nn.Embedding(5, 3, padding_idx=2), (2, 2, 3), lambda m, x: m(torch.tensor([[4, 2], [4, 0]])) * x),
        "layer_norm": (nn.LayerNorm(5), (2, 3, 5), plain),
        "group_norm": (nn.GroupNorm(2, 6, 1e-2), (2, 6, 3, 2), plain),
        "batch_norm": (nn.BatchNorm2d(3), (2, 3, 2, 4), train_twice_then_evaluate),
        "batch_norm_equal": (nn.BatchNorm1d(3, 1e-2, None), (5, 3), train_twice_then_evaluate),
        "bare_norms": (bare_norms, (3, 4, 5), lambda m, x: [norm(x) for norm in m]),
        "batch_norm_bare": (nn.BatchNorm1d(3, affine=False), (5, 3), train_twice_then_evaluate),
        "batch_norm_untracked": (nn.BatchNorm1d(3, track_running_stats=False), (5, 3), train_twice_then_evaluate),
        "conv1d": (nn.Conv1d(4, 6, 3, stride=2, groups=2), (2, 4, 9), plain),
        "conv3d": (nn.Conv3d(2, 3, (1, 2, 3), bias=False), (1, 2, 2, 3, 4), plain),
        "conv_transpose1d": (nn.ConvTranspose1d(4, 6, 3, stride=2, groups=2), (2, 4, 3), plain),
        "conv_transpose2d": (nn.ConvTranspose2d(2, 3, 2), (1, 2, 3, 2), plain),
        "pool1d": (nn.Sequential(nn.MaxPool1d(2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(2)), (1, 2, 12), plain),
        "cnn": (cnn, (2, 2, 6, 8), plain),
        "self_attention": (
            nn.MultiheadAttention(8, 2), (5, 3, 8),
            lambda m, x: m(x, x, x, last_is_padding(3, 5), attn_mask=later(5))[0],
        ),
        "cross_attention": (
            nn.MultiheadAttention(6, 2, batch_first=True), (2, 5, 6), lambda m, x: m(x[:, :3], x.sin(), x * 2)[0],
        ),
        "encoder": (nn.TransformerEncoderLayer(8, 2, 12, 0.0), (5, 8), plain),
        "encoder_without_biases": (nn.TransformerEncoderLayer(8, 2, 12, 0.0, bias=False), (5, 8), plain),
        "decoder": (
            nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", 1e-2, True, True), (2, 5, 8), lambda m, x: m(x, later(5)),
        ),
        "lstm": (nn.LSTM(3, 4), (5, 2, 3), plain),
        "lstm_deep": (nn.LSTM(3, 3, **deep), (4, 4, 3), lambda m, x: m(x, (x.sin(), x.cos()))),
        "gru": (nn.GRU(3, 4), (5, 3), plain),
        "gru_deep": (nn.GRU(3, 3, **deep), (4, 4, 3), lambda m, x: m(x, x.sin())),
        "lstm_padded": (nn.LSTM(3, 3, **deep), (4, 4, 3), lambda m, x: packed(m, x, (x.sin(), x.cos()))),
        "gru_padded": (nn.GRU(3, 3, **deep), (4, 4, 3), lambda m, x: packed(m, x, x.sin())),
        "lstm_cell": (nn.LSTMCell(3, 4), (2, 3), lambda m, x: m(x.sin(), m(x))),
        "gru_cell": (nn.GRUCell(3, 4), (3,), lambda m, x: m(x.sin(), m(x))),
        "rnn_cell": (nn.RNNCell(3, 4, nonlinearity="relu"), (2, 3), lambda m, x: m(x.sin(), m(x))),
        "unequal_attention": (
            nn.MultiheadAttention(6, 2, kdim=4, vdim=5), (5, 2, 6), lambda m, x: m(x[:3], x[..., :4].sin(), x[..., 1:])[0],
        ),
        "decoder_layer": (
            nn.TransformerDecoderLayer(8, 2, 12, 0.0, "gelu", 1e-2, True, True, False), (2, 5, 8),
            lambda m, x: m(x[:, :3], x.sin(), later(3), memory_key_padding_mask=last_is_padding(2, 5)),
        ),
        "transformer": (nn.Transformer(8, 2, 2, 2, 6, 0.0), (5, 2, 8), lambda m, x: m(x, x[:3].sin(), tgt_mask=later(3))),
        "instance_norm": (nn.Sequential(nn.InstanceNorm2d(3, 1e-2, affine=True), nn.Tanh(), nn.InstanceNorm2d(3)), (2, 3, 2, 4), plain),
        "volumes": (
            nn.Sequential(nn.ConvTranspose3d(2, 2, 2, 2), nn.MaxPool3d(2, 1), nn.AvgPool3d(2, 1), nn.AdaptiveAvgPool3d((1, 2, 3))),
            (1, 2, 2, 3, 3), plain,
        ),
        "replicate_padding": (nn.Conv2d(2, 3, 3, padding=(1, 2), padding_mode="replicate"), (2, 2, 3, 4), plain),
        "bags": (nn.ModuleList(nn.EmbeddingBag(5, 3, mode=mode, padding_idx=2) for mode in ("sum", "mean", "max")), (6,), bags),
        "weight_norm": (
            nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 3, 3), dim=2), nn.utils.weight_norm(nn.Linear(3, 2))), (2, 2, 5), plain,
        ),
        "spectral_norm": (
            nn.Sequential(nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2)), nn.utils.spectral_norm(nn.Linear(4, 2))),
            (2, 2, 3), train_twice_then_evaluate,
        ),
        "adaptive_softmax": (
            nn.AdaptiveLogSoftmaxWithLoss(8, 12, [3, 5, 9], 2.0, True), (6, 8),
            lambda m, x: [*m(x, torch.tensor([11, 0, 5, 2, 8, 9])), m.log_prob(x)],
        ),
        "loss_options": (nn.Identity(), (4, 3), losses_with_options),
        "lora": (with_lora(nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Linear(5, 3))), (6, 4), plain),
    }  # fmt: skip


def our_name(name: str) -> str:
    """PEFT saves its adapters without these."""
    return name.replace(".base_layer", "").replace(".default", "")


def layers() -> Named:
    for case, (layer, shape, call) in layer_cases().items():
        torch.manual_seed(0)
        for param in layer.parameters():
            param.data = torch.randn(param.shape) / 2
        layer.double()
        x = torch.randn(shape).double().requires_grad_()
        yield f"{case}/x", x
        yield from ((f"{case}/before/{our_name(name)}", value.clone()) for name, value in layer.state_dict().items())
        output = flat(call(layer, x))
        (output * upstream(output)).sum().backward()
        assert x.grad is not None
        yield from {f"{case}/output": output, f"{case}/grad": x.grad}.items()
        yield from ((f"{case}/after/{name}", value) for name, value in layer.named_buffers())
        for name, param in layer.named_parameters():
            if param.grad is not None:
                yield f"{case}/grad/{our_name(name)}", param.grad


LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": {"n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 24},
    "llama": {
        "hidden_size": 12, "intermediate_size": 10, "num_hidden_layers": 2, "num_attention_heads": 4,
        "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 128, "pad_token_id": 3,
        "attention_bias": True, "mlp_bias": True,
    },
}  # fmt: skip
# Each replaces settings of config.json. A null stands for an absent one.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "gpt2": [
        {"activation_function": "relu", "layer_norm_epsilon": 0.1},
        {"activation_function": "gelu", "scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": False},
        {"num_attention_heads": 4},
    ],
    "llama": [
        {"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 0.1},
        {"rope_parameters": None, "rope_theta": 50},
        {"rope_parameters": None, "rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2.0}},
        {"rope_parameters": None, "rope_scaling": {"rope_type": "llama3"} | LLAMA3},
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500} | LLAMA3},
    ],
}


def language_model(kind: str, folder: Path) -> Named:
    """Saves the model: GPT-2 as one f32 file, and Llama as bf16 shards."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=23, bos_token_id=None, eos_token_id=None, **MODELS[kind])
    model = AutoModelForCausalLM.from_config(config)
    for param in model.parameters():
        param.data = (param.data if param.dim() == 1 else 0) + torch.randn(param.shape) * 0.4
    shutil.rmtree(folder, ignore_errors=True)
    if kind == "llama":
        model.bfloat16().save_pretrained(folder, max_shard_size="5KB")
    else:
        model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    (folder / "variants.json").write_text(json.dumps(VARIANTS[kind], indent=1) + "\n")

    def load(changes: dict[str, Any]) -> Any:
        settings = json.loads((folder / "config.json").read_text()) | changes
        settings = {name: value for name, value in settings.items() if value is not None}
        return AutoModelForCausalLM.from_pretrained(folder, config=type(config)(**settings), dtype=torch.float64)

    tokens = torch.randint(23, (2, 11)).index_fill(1, torch.tensor([4]), 3)
    yield "tokens", tokens
    yield from ((f"logits/{number}", load(changes)(tokens).logits) for number, changes in enumerate(VARIANTS[kind]))
    model = load({})
    yield "logits", model(tokens).logits
    yield "greedy", model.generate(tokens[:1, :3], max_new_tokens=16, do_sample=False, pad_token_id=22)
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-2), []
    for step in range(4):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        if step == 0:
            yield from ((f"grad/{name}", param.grad.clone()) for name, param in model.named_parameters())
        optimizer.step()
    yield "losses", torch.stack(losses)


def write_arrays(folder: Path) -> None:
    """Each holds 0, 1, 2, 100, 4, 5 in the shape [2, 3], with the 2 negated where its type has a sign."""
    folder.mkdir(exist_ok=True)
    values = np.array([[0, 1, -2], [100, 4, 5]])
    for name, code in {"f4": "<f4", "f2-big": ">f2", "f8": "<f8", "i1": "i1", "i2-big": ">i2", "i8": "<i8"}.items():
        np.save(folder / name, values.astype(code))
    for name in ["u1", "u2", "u4", "u8"]:
        np.save(folder / name, abs(values).astype(name))
    np.save(folder / "i4-fortran", np.asfortranarray(values.astype("<i4")))


def main() -> None:
    save_file({name: stored(tensor) for name, tensor in layers()}, FIXTURES / "layers.safetensors")
    for kind in MODELS:
        answers = {name: stored(tensor) for name, tensor in language_model(kind, FIXTURES / kind)}
        save_file(answers, FIXTURES / kind / "answers.safetensors")
    write_arrays(FIXTURES / "npy")


if __name__ == "__main__":
    main()

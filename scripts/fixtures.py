#!/usr/bin/env python3
"""Writes what PyTorch computes for the op table and for the optimizers' tests into tests/fixtures/.

The table (tests/suite/ops/table) holds each op's inputs and its expression in PyTorch, and a
test exports them. Floats are computed in f64 and stored as f32. What PyTorch refuses is left out.

It needs torch, numpy and safetensors. Any arguments, such as --features, go to `cargo test`.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import lr_scheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

ROOT = Path(__file__).resolve().parent.parent
N = 100_000


def moments(draws: Tensor) -> Tensor:
    return torch.stack([draws.mean(), draws.square().mean(), draws.abs().pow(3).mean()])


def shares(draws: Tensor) -> Tensor:
    return F.one_hot(draws, 5).sum(0) / N


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in reversed(parts)])


def whole(x: Tensor) -> Tensor:
    return x > 0 if x.is_floating_point() else x


def assign(x: Tensor, where: Any, values: Tensor | int) -> Tensor:
    x = x.clone()
    x[where] = values
    return x


def last_wins(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
    """scatter, one column at a time, so that values which are overwritten get no gradient."""
    if index.dim() == 0 or index.numel() == 0:
        return x.scatter(-1, index, source)
    for column, values in zip(index.split(1, -1), source.split(1, -1)):
        x = x.scatter(-1, column, values)
    return x


def apart(a: Tensor) -> Tensor:
    """This and the helpers after it are those of tests/suite/ops/table/linalg_rows.rs."""
    rows = torch.arange(1, a.size(-2) + 1).unsqueeze(1)
    return a + (rows == torch.arange(1, a.size(-1) + 1)) * rows * 9


def definite(a: Tensor) -> Tensor:
    return apart(a + a.mT) * 0.5


def shuffled(a: Tensor) -> Tensor:
    return apart(a).roll(1, -2)


def deficient(a: Tensor) -> Tensor:
    return apart(a).narrow(-1, 0, 2) @ apart(a).narrow(-2, 0, 2)


def svd(a: Tensor) -> Tensor:
    u, s, vh = torch.linalg.svd(apart(a), full_matrices=False)
    return joined([u.square(), s / 9, u @ vh, vh.square()])


def qr(a: Tensor) -> Tensor:
    q, r = torch.linalg.qr(apart(a).flip(-2))
    signs = r.diagonal(0, -2, -1).sign().unsqueeze(-2)
    return joined([q * signs, r * signs.mT / 9])


def lu(a: Tensor) -> Tensor:
    p, lower, upper = torch.linalg.lu(shuffled(a))
    return joined([p, lower, upper / 9])


HELPERS = [moments, shares, joined, whole, assign, last_wins, apart, definite, shuffled, deficient, svd, qr, lu]
NAMES = {"torch": torch, "F": F, "L": torch.linalg, "np": np, "N": N} | {helper.__name__: helper for helper in HELPERS}


def as_reals(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def upstream(like: Tensor) -> Tensor:
    """As in tests/suite/ops/table/samples.rs."""
    return ((torch.arange(like.numel()) * 37 + 11) % 64 / 32 - 0.890625).reshape(like.shape)


def answer(key: str, expression: str, inputs: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    torch.manual_seed(0)
    try:
        output = as_reals(eval(expression, NAMES | inputs))
    except (RuntimeError, IndexError, ValueError, TypeError):
        if key.endswith("/main"):
            raise
        return
    yield key, output
    if output.requires_grad:
        variables = [x for x in inputs.values() if x.requires_grad]
        try:
            gradients = torch.autograd.grad((output * upstream(output)).sum(), variables, materialize_grads=True)
        except RuntimeError:
            if key.endswith("/complex"):
                return
            raise
        yield f"{key}/g", torch.cat([as_reals(gradient).flatten() for gradient in gradients])


def ops() -> Iterator[tuple[str, Tensor]]:
    with tempfile.TemporaryDirectory() as folder:
        export = ["cargo", "test", *sys.argv[1:], "--test", "suite", "the_fixture_answers_this_very_table"]
        subprocess.run(export, cwd=ROOT, env=os.environ | {"TAPEGRAD_QUESTIONS": folder}, check=True)
        questions = json.loads(Path(folder, "questions.json").read_text())
        tensors = load_file(Path(folder, "inputs.safetensors"))
    yield "digest", tensors["digest"]
    for key, expression, has_gradients in questions:
        inputs = {name: tensors[f"{key}/{name}"].clone() for name in "abcd" if f"{key}/{name}" in tensors}
        widest = {torch.float32: torch.float64, torch.complex64: torch.complex128}
        floats = {name: x.to(widest[x.dtype]).requires_grad_(has_gradients) for name, x in inputs.items() if x.dtype in widest}
        yield from answer(key, expression, inputs | floats)


class WideMuon(torch.optim.Muon):
    """Muon, with its iteration kept out of bf16."""

    def step(self, closure: Any = None) -> Any:
        with mock.patch.object(Tensor, "bfloat16", Tensor.clone):
            return super().step(closure)


def groups(p: list[nn.Parameter]) -> list[dict[str, Any]]:
    return [{"params": p[:1]}, {"params": p[1:2], "weight_decay": 0.0}, {"params": p[2:], "lr": 0.03}]


def training() -> Iterator[tuple[str, Tensor]]:
    """Eight steps of each optimizer. The second layer rests in every third, and the rate falls."""
    torch.manual_seed(0)
    start = nn.ModuleList([nn.Linear(5, 6), nn.Linear(6, 6)]).state_dict()
    x, y = torch.randn(9, 5), torch.randn(9, 6)
    yield from {"x": x, "y": y}.items()
    yield from ((f"start/{name}", value) for name, value in start.items())
    optimizers: dict[str, Callable[[list[nn.Parameter]], torch.optim.Optimizer]] = {
        "sgd": lambda p: torch.optim.SGD(p, 0.1, weight_decay=0.1),
        "momentum": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1),
        "nesterov": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True),
        "adam": lambda p: torch.optim.Adam(p, 0.1, weight_decay=0.1),
        "adamw": lambda p: torch.optim.AdamW(p, 0.1),
        "adamw_options": lambda p: torch.optim.AdamW(p, 0.1, (0.0, 0.9), 1e-2, 0.3),
        "groups": lambda p: torch.optim.AdamW(groups(p), 0.1, weight_decay=0.2),
        "rmsprop": lambda p: torch.optim.RMSprop(p, 0.01),
        "rmsprop_options": lambda p: torch.optim.RMSprop(p, 0.01, 0.9, 1e-3, 0.1, 0.5, centered=True),
        "muon": lambda p: WideMuon(p[::2], 0.1),
        "muon_options": lambda p: WideMuon(p[::2], 0.1, 0.3, 0.8, False, ns_steps=3, adjust_lr_fn="match_rms_adamw"),
        "clipped": lambda p: torch.optim.SGD(p, 0.5),
    }
    for label, make in optimizers.items():
        model = nn.ModuleList([nn.Linear(5, 6), nn.Linear(6, 6)]).double()
        model.load_state_dict(start)
        optimizer = make(list(model.parameters()))
        averages = [AveragedModel(model), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.7))]
        weights, norms = [], []
        for step in range(8):
            hidden = model[0](x.double()).tanh()
            optimizer.zero_grad()
            F.mse_loss(model[1](hidden) if step % 3 else hidden, y.double()).backward()
            if label == "clipped":
                norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.3))
            optimizer.step()
            for group in optimizer.param_groups:
                group["lr"] *= 0.9
            for average in averages:
                average.update_parameters(model)
            weights.append(nn.utils.parameters_to_vector(model.parameters()))
        yield label, torch.stack(weights)
        if norms:
            yield "norms", torch.stack(norms)
            yield "averages", torch.stack([nn.utils.parameters_to_vector(each.parameters()) for each in averages])


def schedules() -> Iterator[tuple[str, Tensor]]:
    """Twelve rates of each, after three of warm-up."""
    decays: dict[str, Callable[[torch.optim.Optimizer], lr_scheduler.LRScheduler]] = {
        "constant": lambda o: lr_scheduler.ConstantLR(o, 1.0),
        "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 11, 0.01),
        "linear": lambda o: lr_scheduler.LinearLR(o, 1.0, 0.1, 7),
        "step": lambda o: lr_scheduler.StepLR(o, 4, 0.5),
    }
    for label, make in decays.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        schedule = lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer, 1 / 4, 1.0, 3), make(optimizer)], [3])
        rates = []
        for _ in range(15):
            rates.append(optimizer.param_groups[0]["lr"])
            schedule.step()
        yield label, torch.tensor(rates)


def lbfgs() -> Iterator[tuple[str, Tensor]]:
    """Each point that L-BFGS tries on Rosenbrock's function in three steps. A small rate makes the line
    search extend, and a large one makes it narrow down."""
    for lr in [0.001, 1.0, 30.0]:
        x = torch.tensor([-1.25, 1.0, -0.5, 0.75], dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([x], lr, 6, 1000, history_size=4, line_search_fn="strong_wolfe")
        trials: list[Tensor] = []

        def evaluate() -> Tensor:
            trials.append(x.detach().clone())
            optimizer.zero_grad()
            loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(evaluate)
        yield f"{lr:g}", torch.stack(trials)


def stored(tensor: Tensor) -> Tensor:
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().contiguous().clone()


def main() -> None:
    warnings.simplefilter("ignore")
    for file, items in {"ops": ops(), "training": training(), "schedules": schedules(), "lbfgs": lbfgs()}.items():
        save_file({name: stored(tensor) for name, tensor in items}, ROOT / f"tests/fixtures/{file}.safetensors")


if __name__ == "__main__":
    main()

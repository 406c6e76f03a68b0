#!/usr/bin/env python3
"""Writes what PyTorch computes for the op table and for the optimizers' tests into tests/fixtures/.

The table (tests/suite/ops/table) holds each op's inputs and its expression in PyTorch, and a
test exports them. Floats are computed in f64 and stored as f32. What PyTorch refuses is left out.

It needs torch, numpy, mpmath and safetensors. Any arguments, such as --features, go to `cargo test`.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any
from unittest import mock

import mpmath as mp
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


def exactly(function: Callable[..., Any], *arguments: Tensor, at_infinity: Any = 0.0) -> Tensor:
    """A function of mpmath's on each element, with its first derivatives."""
    given = torch.broadcast_tensors(*(x if x.is_floating_point() else x.double() for x in arguments))
    points = list(zip(*(x.detach().flatten().tolist() for x in given)))

    def each(of: Callable[..., Any]) -> Tensor:
        values = [float(of(*map(mp.mpf, at))) if all(map(math.isfinite, at)) else math.nan for at in points]
        return torch.tensor(values, dtype=torch.float64).reshape(given[0].shape)

    with mp.workdps(60):
        result = each(function)
        for index, x in enumerate(given):
            orders = [int(other == index) for other in range(len(given))]
            if x.requires_grad:
                result = result + (x - x.detach()) * each(lambda *at: mp.diff(function, at, orders))
    return torch.where(given[0].isinf(), at_infinity, result)


def second_kind(function: Callable[[Any], Any], x: Tensor, sign_at_zero: int) -> Tensor:
    values = exactly(function, torch.where(x.real <= 0, 1, x))
    return torch.where(x.real < 0, math.nan, torch.where(x == 0, sign_at_zero * math.inf, values))


def incomplete_gamma(a: Tensor, x: Tensor, is_upper: bool) -> Tensor:
    """PyTorch's own, which has no derivative by `a`, only at the ends."""
    inside = (a > 0) & (x > 0) & a.isfinite() & x.isfinite()
    ends = (torch.igammac if is_upper else torch.igamma)(a.detach().double(), x.detach().double())
    # PyTorch hides a NaN beside 0 or infinity.
    ends = torch.where(a.isnan() | x.isnan(), math.nan, ends)

    def tail(a: Any, x: Any) -> Any:
        return mp.gammainc(a, *((x, mp.inf) if is_upper else (0, x)), regularized=True)

    return torch.where(inside, exactly(tail, torch.where(inside, a, 1), torch.where(inside, x, 1)), ends)


def each_width(a: Tensor, b: Tensor, shift: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    values = torch.cat([a, -a * 1_000_003])
    return torch.stack([shift(values.to(dtype), b.long().to(dtype)) for dtype in (torch.int64, torch.int32, torch.uint8)])


def both(found: tuple[Tensor, Tensor]) -> Tensor:
    return torch.stack([found[0], found[1].to(found[0].dtype)])


def recurrence(gains: Tensor, inflows: Tensor) -> Tensor:
    steps = zip(gains.unbind(1)[1:], inflows.unbind(1)[1:])
    return torch.stack(list(accumulate(steps, lambda h, step: step[0] * h + step[1], initial=inflows[:, 0])), 1)


def by_channel(dropped: Tensor) -> Tensor:
    return moments(dropped.flatten(2).mean(2))


HELPERS = [moments, shares, joined, whole, assign, last_wins, apart, definite, shuffled, deficient, svd, qr, lu]
HELPERS += [exactly, second_kind, incomplete_gamma, each_width, both, recurrence, by_channel, accumulate]
MODULES = {"torch": torch, "F": F, "L": torch.linalg, "linalg": torch.linalg, "special": torch.special, "np": np, "mp": mp}
NAMES = MODULES | {"N": N} | {helper.__name__: helper for helper in HELPERS}


def as_reals(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def upstream(like: Tensor) -> Tensor:
    """As in tests/suite/ops/table/samples.rs."""
    return ((torch.arange(like.numel()) * 37 + 11) % 64 / 32 - 0.890625).reshape(like.shape)


def answer(key: str, expression: str, inputs: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    torch.manual_seed(0)
    try:
        result = eval(expression, NAMES | inputs)
        output = as_reals(joined(result) if isinstance(result, tuple) else result)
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
            # A spelling is named by its expression.
            if key.endswith("/complex") or key.startswith(expression):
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


class Lion(torch.optim.Optimizer):
    """Algorithm 2 of its paper, with betas of 0.8 and 0.6 and a weight decay of 0.5. PyTorch has none."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        group = self.param_groups[0]
        for p in (p for p in group["params"] if p.grad is not None):
            momentum = self.state[p].get("momentum", 0)
            p -= group["lr"] * ((0.8 * momentum + 0.2 * p.grad).sign() + 0.5 * p)
            self.state[p]["momentum"] = 0.6 * momentum + 0.4 * p.grad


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
        "adagrad": lambda p: torch.optim.Adagrad(p, 0.1),
        "adagrad_options": lambda p: torch.optim.Adagrad(p, 0.1, 0.3, 0.1, 0.05, 1e-2),
        "adafactor": lambda p: torch.optim.Adafactor(p, 0.1),
        "adafactor_options": lambda p: torch.optim.Adafactor(p, 0.9, -0.5, (1e-3, 0.3), 1.1, 0.1),
        "radam": lambda p: torch.optim.RAdam(p, 0.1, weight_decay=0.1),
        "radam_options": lambda p: torch.optim.RAdam(p, 0.1, (0.5, 0.85), 1e-2, 0.3, True),
        "nadam": lambda p: torch.optim.NAdam(p, 0.1, weight_decay=0.1),
        "nadam_options": lambda p: torch.optim.NAdam(p, 0.1, (0.7, 0.9), 1e-2, 0.3, 2.0, True),
        "lion": lambda p: Lion(p, {"lr": 0.01}),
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
        "polynomial": lambda o: lr_scheduler.PolynomialLR(o, 9, 2.5),
        "restarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
        "equal_restarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 5),
        "multi_step": lambda o: lr_scheduler.MultiStepLR(o, [2, 7, 7], 0.5),
        "function": lambda o: lr_scheduler.LambdaLR(o, lambda step: (step + 1) ** -0.5),
    }
    for label, make in decays.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        schedule = lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer, 1 / 4, 1.0, 3), make(optimizer)], [3])
        rates = []
        for _ in range(15):
            rates.append(optimizer.param_groups[0]["lr"])
            schedule.step()
        yield label, torch.tensor(rates)

    cycles = {"one_cycle": {}, "one_cycle_options": dict(pct_start=0.5, anneal_strategy="linear", base_momentum=0.5, max_momentum=0.75, div_factor=4, final_div_factor=8)}
    for label, options in cycles.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1, 0.9)
        cycle, settings = lr_scheduler.OneCycleLR(optimizer, 0.1, 15, **options), []
        for _ in range(15):
            settings.append([optimizer.param_groups[0][name] for name in ("momentum", "lr")])
            cycle.step()
        yield label, torch.tensor(settings)

    metrics = torch.tensor([5, 4, 4, 3.9, 4.5, 4, 4, 2, 2, 1.9, 3, 3, 3, 6, 3, 3, 3, 3, 3, 3])
    yield "metrics", metrics
    plateaus = {
        "plateau": dict(factor=0.5, patience=1, threshold=0.1, cooldown=2, min_lr=0.02),
        "plateau_of_a_maximum": dict(mode="max", patience=2, threshold=0.5, threshold_mode="abs"),
    }
    for label, options in plateaus.items():
        optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
        plateau = lr_scheduler.ReduceLROnPlateau(optimizer, **options)
        yield label, torch.tensor([plateau.step(metric) or optimizer.param_groups[0]["lr"] for metric in metrics.tolist()])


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

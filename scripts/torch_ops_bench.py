#!/usr/bin/env python3
"""Times eager PyTorch on the rows of `bench ops`, which it reads from stdin, and prints both sets of figures."""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

ROUND_SECONDS = 0.02


def scan(a: Tensor, b: Tensor) -> Tensor:
    """The states h[t] = a[t] h[t - 1] + b[t] in logarithmic depth, since PyTorch's own scan must be compiled."""
    if b.size(1) == 1:
        return b
    odd = scan(a[:, ::2] * a[:, 1::2], a[:, 1::2] * b[:, ::2] + b[:, 1::2])
    even = torch.cat([b[:, :1], a[:, 2::2] * odd[:, :-1] + b[:, 2::2]], 1)
    return torch.stack([even, odd], 2).flatten(1, 2)


def warp(offsets: Tensor) -> Tensor:
    return offsets + torch.eye(2, 3)


def ctc(logits: Tensor, targets: Tensor) -> Tensor:
    return F.ctc_loss(
        logits.log_softmax(-1), targets + 1, [len(logits)] * len(targets), [targets.size(1)] * len(targets)
    )


def reparameterised(distribution: Any) -> Tensor:
    return distribution.log_prob(distribution.rsample())


def scored(distribution: Any) -> Tensor:
    return distribution.log_prob(distribution.sample())


NAMES = {"torch": torch, "F": F, "D": torch.distributions, "special": torch.special}
NAMES |= {helper.__name__: helper for helper in (scan, warp, ctc, reparameterised, scored)}


def draw(kind: dict[str, list[Any]]) -> Tensor:
    if "Below" in kind:
        return torch.randint(*kind["Below"])
    low, high, shape = kind["Between"]
    return (low + (high - low) * torch.rand(shape)).requires_grad_()


def steps(row: dict[str, Any]) -> Callable[[], object]:
    inputs = [draw(kind) for kind in row["inputs"]]
    op = eval(f"lambda {', '.join('abcd'[: len(inputs)])}: {row['torch']}", NAMES)
    variables, sample = [x for x in inputs if x.requires_grad], op(*inputs)
    if not sample.requires_grad:
        return lambda: op(*inputs)
    upstream = torch.randn_like(sample)
    return lambda: torch.autograd.grad(op(*inputs), variables, upstream, allow_unused=True)


def timed(step: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def main() -> None:
    # All of them first, so that the two never share the GPU.
    rows = [json.loads(line) for line in sys.stdin]
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    # Its checks wait for the GPU, and those who care for speed turn them off.
    torch.distributions.Distribution.set_default_validate_args(False)
    print(f"{rows[0]['device']}, PyTorch {torch.__version__}: ms and PyTorch's, their ratio, MiB and PyTorch's")
    for row in rows:
        with torch.device("cuda"):
            step = steps(row)
            timed(step, 3)
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
            count = max(3, int(ROUND_SECONDS / timed(step, 3)))
            peak = (torch.cuda.max_memory_allocated() - held) >> 20
            ours, theirs = row["median_ms"], 1e3 * statistics.median(timed(step, count) for _ in range(5))
        print(f"{row['op']:26}{ours:8.3f}{theirs:8.3f}{ours / theirs:6.2f}{row['peak_mib']:6}{peak:6}", flush=True)


if __name__ == "__main__":
    main()

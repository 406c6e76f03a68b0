#!/usr/bin/env python3
"""Times training steps that are written in Python. Each has a twin in examples/bench, and is timed as that is.

python python/bench.py mlp gpt-mini resnet18
python python/bench.py mlp --memory-over 100000
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import tapegrad as tg
from tapegrad import nn, optim
from tapegrad.nn import functional as F

ROUNDS, ROUND_SECONDS = 5, 0.3

Step = Callable[[], tg.Tensor]


def training(model: nn.Module, loss_of: Callable[[], tg.Tensor]) -> Step:
    optimizer = optim.AdamW(model, lr=1e-3, weight_decay=0.01)

    def step() -> tg.Tensor:
        loss = loss_of()
        optimizer.step(loss.backward())
        return loss

    return step


def random_ids(below: int, *shape: int) -> tg.Tensor:
    """From the host, as a data set's are."""
    return tg.asarray(np.random.randint(below, size=shape, dtype=np.int32))


def mlp() -> Step:
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    x, labels = tg.randn(128, 784), random_ids(10, 128)
    return training(model, lambda: F.cross_entropy(model(x), labels))


class GptBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x: tg.Tensor) -> tg.Tensor:
        normed = self.norm1(x)
        x = x + self.attention(normed, normed, normed, need_weights=False, is_causal=True)[0]
        return tg.add(x, self.feed_forward(self.norm2(x)))


class Gpt(nn.Module):
    def __init__(self, context: int, vocabulary: int, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding.from_pretrained(0.02 * tg.randn(vocabulary, width), freeze=False)
        self.positions = nn.Parameter(0.02 * tg.randn(context, width))
        self.blocks = nn.Sequential(*(GptBlock(width, heads) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens: tg.Tensor, labels: tg.Tensor) -> tg.Tensor:
        return F.linear_cross_entropy(self.blocks(self.tokens(tokens) + self.positions), self.tokens.weight, labels)


def gpt_mini() -> Step:
    model = Gpt(context=256, vocabulary=256, layers=4, width=256, heads=4)
    tokens, labels = random_ids(256, 16, 256), random_ids(256, 16, 256)
    return training(model, lambda: model(tokens, labels))


def normed_conv(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.branch = nn.Sequential(
            normed_conv(inputs, outputs, 3, stride), nn.ReLU(), normed_conv(outputs, outputs, 3, 1)
        )
        self.shortcut = normed_conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: tg.Tensor) -> tg.Tensor:
        return F.relu(self.branch(x) + self.shortcut(x))


def resnet18() -> Step:
    blocks = (ResidualBlock(*pair) for pair in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]))
    stem = normed_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    images, labels = tg.randn(64, 3, 224, 224), random_ids(1000, 64)
    return training(model, lambda: F.cross_entropy(model(images), labels))


WORKLOADS = {"mlp": mlp, "gpt-mini": gpt_mini, "resnet18": resnet18}


def timed(step: Step, count: int) -> float:
    """Seconds a step. Reading the last loss waits for the device."""
    start = time.perf_counter()
    for _ in range(count - 1):
        step()
    if not math.isfinite(step().item()):
        raise ArithmeticError("the loss is not finite")
    return (time.perf_counter() - start) / count


def median(step: Step) -> dict[str, float]:
    timed(step, 10)
    count = max(3, int(ROUND_SECONDS / min(timed(step, 3) for _ in range(3))))
    before = tg.get_default_device().stats()["dispatches"]
    seconds = statistics.median(timed(step, count) for _ in range(ROUNDS))
    dispatches = (tg.get_default_device().stats()["dispatches"] - before) // (ROUNDS * count)
    return {"ms": round(1e3 * seconds, 4), "dispatches": dispatches}


def memory(step: Step, steps: int) -> dict[str, list[float]]:
    """MiB after each tenth of the steps: those of the process, on Linux, and those of the device."""
    resident, held = [], []
    for _ in range(10):
        timed(step, steps // 10)
        stats = tg.get_default_device().stats()
        resident.append(round(int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 2**10, 1))
        held.append(round((stats["live_bytes"] + stats["idle_bytes"]) / 2**20, 1))
    return {"resident_mib": resident, "device_mib": held}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--memory-over", type=int, metavar="STEPS", help="follows the memory, and not the time")
    arguments = parser.parse_args()
    print(json.dumps({"device": tg.get_default_device().name}))
    for name in arguments.workloads:
        tg.manual_seed(0)
        step = WORKLOADS[name]()
        figures = memory(step, arguments.memory_over) if arguments.memory_over else median(step)
        print(json.dumps({"workload": name, **figures}), flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""The PyTorch twins of the `digits` example's networks.

    scripts/digits.py init                        writes the starting weights in models/
    scripts/digits.py check MODEL WEIGHTS LOGITS  compares the files of --out and --logits
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parent.parent
PIXELS, WIDTH, HIDDEN, BLOCKS, CLASSES = 64, 64, 128, 2, 10
TOLERANCE = 1e-4


class SwiGlu(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.ffn = nn.RMSNorm(WIDTH), SwiGlu()

    def forward(self, x: Tensor) -> Tensor:
        return x + self.ffn(self.norm(x))


class Ffn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(PIXELS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.blocks(self.embed(x))))


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = [(PIXELS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, CLASSES)]
        self.layers = nn.ModuleList(nn.Linear(*size) for size in sizes)

    def forward(self, x: Tensor) -> Tensor:
        first, second, last = self.layers
        return last(second(first(x).relu()).relu())


MODELS: dict[str, Callable[[], nn.Module]] = {"ffn": Ffn, "mlp": Mlp}


def init() -> None:
    for name, model in MODELS.items():
        torch.manual_seed(0)
        save_file(model().state_dict(), ROOT / f"models/digits-{name}.safetensors", {"format": "pt"})


def check(name: str, weights: Path, logits: Path) -> bool:
    model = MODELS[name]()
    model.load_state_dict(load_file(weights))
    digits = load_file(ROOT / "data/digits.safetensors")
    with torch.no_grad():
        expected = model(digits["images"][::5].flatten(1) / 16)
    difference = (load_file(logits)["logits"] - expected).abs().max().item()
    accuracy = (expected.argmax(1) == digits["labels"][::5]).float().mean().item()
    print(f"{name}: PyTorch's accuracy is {accuracy:.4f}, and its logits differ by {difference:.1e}")
    return difference <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init")
    checking = commands.add_parser("check")
    checking.add_argument("model", choices=MODELS)
    checking.add_argument("weights", type=Path)
    checking.add_argument("logits", type=Path)
    args = parser.parse_args()
    if args.command == "init":
        init()
    elif not check(args.model, args.weights, args.logits):
        sys.exit(f"the logits differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Writes what PyTorch computes for tests/suite/table.rs and training.rs into tests/fixtures/.

Inputs are f32. Results are computed in f64 and stored as f32.
"""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures"
INF, NAN = float("inf"), float("nan")

Input = Callable[[], Tensor]
Row = tuple[Callable[..., Tensor], list[Input]]


def normal(*shape: int) -> Input:
    return lambda: torch.randn(shape)


def positive(*shape: int) -> Input:
    return lambda: torch.rand(shape) * 3 + 0.2


def labels(classes: int, *shape: int) -> Input:
    return lambda: torch.randint(classes, shape, dtype=torch.int32)


def given(*values: object) -> Input:
    return lambda: torch.tensor(values, dtype=torch.float32)


def cross_entropy(reduction: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: F.cross_entropy(x, y.long(), reduction=reduction)


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-3)


MATRIX, CUBE = [normal(3, 5)], [normal(2, 3, 5)]
PAIR = [normal(2, 1, 5), normal(3, 1)]
LAYER = [normal(2, 3, 5), normal(7, 5), normal(7)]

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(torch, name) for name in "neg abs sign square exp expm1 sin cos tanh sigmoid relu".split()
} | {"silu": F.silu, "gelu": F.gelu}
OF_POSITIVES = {name: getattr(torch, name) for name in "log sqrt rsqrt".split()}
BINARY = {name: getattr(torch, name) for name in "add sub mul maximum minimum eq ne lt le gt ge".split()}

ROWS: dict[str, Row] = {
    **{name: (op, MATRIX) for name, op in UNARY.items()},
    **{name: (op, [positive(3, 5)]) for name, op in OF_POSITIVES.items()},
    **{name: (op, PAIR) for name, op in BINARY.items()},
    "div": (torch.div, [normal(2, 1, 5), positive(3, 1)]),
    "pow": (torch.pow, [positive(2, 1, 5), normal(3, 1)]),
    "pow_cube": (lambda x: x**3, MATRIX),
    "numbers": (lambda x: (2 - x) * 0.5 + 3 / (x * x + 1), MATRIX),
    "where": (lambda a, b: torch.where(a > 0, a, b), PAIR),
    "to_dtype": (lambda x: x * (x * 3).int(), MATRIX),
    "sum": (lambda x: x.sum((0, -1)), CUBE),
    "sum_keepdim": (lambda x: x.sum(1, keepdim=True), CUBE),
    "sum_all": (torch.sum, CUBE),
    "mean": (lambda x: x.mean(-1), CUBE),
    "mean_keepdim": (lambda x: x.mean((0, 1), keepdim=True), CUBE),
    "max": (lambda x: x.amax((0, 2)), CUBE),
    "max_keepdim": (lambda x: x.amax(1, keepdim=True), CUBE),
    "min": (torch.amin, CUBE),
    "min_keepdim": (lambda x: x.amin(0, keepdim=True), CUBE),
    "argmax": (lambda x: x.argmax(1), CUBE),
    "argmin": (lambda x: x.argmin(-1), CUBE),
    "reshape": (lambda x: x.reshape(5, -1), CUBE),
    "flatten": (lambda x: x.flatten(1, -1), CUBE),
    "unsqueeze": (lambda x: x.unsqueeze(-2), MATRIX),
    "squeeze": (lambda x: x.squeeze(1), [normal(2, 1, 5)]),
    "expand": (lambda x: x.expand(4, -1, 3, 5), [normal(2, 1, 5)]),
    "permute": (lambda x: x.permute(2, 0, 1), CUBE),
    "transpose": (lambda x: x.transpose(0, -1), CUBE),
    "t": (torch.t, MATRIX),
    "slice": (lambda x: x[-1, 1:, ::2], CUBE),
    "narrow": (lambda x: x.narrow(2, -4, 3), CUBE),
    "matmul": (torch.matmul, [normal(3, 5), normal(5, 4)]),
    "matmul_broadcast": (torch.matmul, [normal(2, 1, 3, 5), normal(3, 5, 4)]),
    "matmul_batch_matrix": (torch.matmul, [normal(2, 3, 5), normal(5, 4)]),
    "matmul_vector_batch": (torch.matmul, [normal(5), normal(2, 5, 4)]),
    "matmul_batch_vector": (torch.matmul, [normal(2, 3, 5), normal(5)]),
    "matmul_vectors": (torch.matmul, [normal(5), normal(5)]),
    "linear": (F.linear, LAYER),
    "linear_without_bias": (F.linear, [normal(5), normal(7, 5)]),
    "linear_relu": (lambda *t: F.relu(F.linear(*t)), LAYER),
    "linear_gelu": (lambda *t: F.gelu(F.linear(*t)), LAYER),
    "linear_silu": (lambda *t: F.silu(F.linear(*t)), LAYER),
    "swiglu": (lambda gate, up: F.silu(gate) * up, PAIR),
    "rms_norm": (rms_norm, [normal(5, 7, 11), normal(11)]),
    "softmax": (lambda x: x.softmax(-1), [normal(3, 37)]),
    "softmax_middle": (lambda x: x.softmax(1), CUBE),
    "log_softmax": (lambda x: x.log_softmax(0), MATRIX),
    "cross_entropy": (cross_entropy("mean"), [normal(4, 19), labels(19, 4)]),
    "cross_entropy_each": (cross_entropy("none"), [normal(2, 3, 5), labels(3, 2, 5)]),
    "cross_entropy_sum": (cross_entropy("sum"), [normal(5), labels(5)]),
    "mse_loss": (F.mse_loss, MATRIX * 2),
}

SIZES = [1e-30, 1e-8, 1e-4, 0.3, 0.5, 0.78, 1, 1.0000001, 1.5707964, 2, 3.1415927, 5, 9, 20, 44, 45, 80]
SIZES += [100, 1e3, 1e5, 1e10, 1e18, 1e30, 3e38, INF]
EXTREMES = [0.0, NAN, *SIZES, *(-size for size in SIZES)]
FEW = [0.0, NAN, 1, -1, 0.5, 2, -2, 3, -3, 33, INF, -INF]
AWKWARD_ROWS = given(
    [1, -INF, -INF], [-20000, -20001, -20002], [1e4, 1e4 + 1, 0], [-INF] * 3, [1, NAN, 2], [INF, 0, 1]
)

# Values alone, each element to its own relative tolerance.
EXTREME_ROWS: dict[str, Row] = {
    **{name: (op, [given(*EXTREMES)]) for name, op in (UNARY | OF_POSITIVES).items()},
    # PyTorch's own formula, 1 + erf, cancels in the negative tail.
    "gelu": (lambda x: 0.5 * x * torch.erfc(-x * 0.5**0.5), [given(*EXTREMES)]),
    **{
        name: (op, [given(*([x] for x in FEW)), given(*FEW)])
        for name, op in (BINARY | {"div": torch.div, "pow": torch.pow}).items()
    },
    **{name: (ROWS[name][0], [AWKWARD_ROWS]) for name in ["softmax", "argmax", "argmin", "mean", "max_keepdim"]},
    "cross_entropy_each": (cross_entropy("none"), [AWKWARD_ROWS, lambda: torch.zeros(6, dtype=torch.int32)]),
}


def stored(tensor: Tensor) -> Tensor:
    narrow = {torch.float64: torch.float32, torch.int64: torch.int32}.get(tensor.dtype, tensor.dtype)
    return tensor.detach().to(narrow).contiguous().clone()


def evaluate(name: str, row: Row, with_gradients: bool) -> Iterator[tuple[str, Tensor]]:
    torch.manual_seed(zlib.crc32(name.encode()))
    op, makers = row
    inputs = [make() for make in makers]
    inputs = [x.double().requires_grad_(with_gradients) if x.is_floating_point() else x for x in inputs]
    output = op(*inputs)
    yield f"{name}/output", output
    if output.requires_grad:
        upstream = torch.randn(output.shape).double()
        output.backward(upstream)
        yield f"{name}/upstream", upstream
    for index, x in enumerate(inputs):
        yield f"{name}/input{index}", x
        if x.grad is not None:
            yield f"{name}/gradient{index}", x.grad


def training() -> Iterator[tuple[str, Tensor]]:
    """Eight steps of each optimizer. The second layer rests in every third, and the rate falls."""
    torch.manual_seed(0)
    start = nn.ModuleList([nn.Linear(5, 6), nn.Linear(6, 6)]).state_dict()
    x, y = torch.randn(9, 5), torch.randn(9, 6)
    yield from {"x": x, "y": y}.items()
    yield from ((f"start/{name}", value) for name, value in start.items())
    optimizers: dict[str, Callable[[Iterator[nn.Parameter]], torch.optim.Optimizer]] = {
        "sgd": lambda p: torch.optim.SGD(p, 0.1, weight_decay=0.1),
        "momentum": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1),
        "adamw": lambda p: torch.optim.AdamW(p, 0.1),
        "adamw_options": lambda p: torch.optim.AdamW(p, 0.1, (0.0, 0.9), 1e-2, 0.3),
    }
    for label, make in optimizers.items():
        model = nn.ModuleList([nn.Linear(5, 6), nn.Linear(6, 6)]).double()
        model.load_state_dict(start)
        optimizer = make(model.parameters())
        for step in range(8):
            hidden = model[0](x.double()).tanh()
            optimizer.zero_grad()
            F.mse_loss(model[1](hidden) if step % 3 else hidden, y.double()).backward()
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
        yield from ((f"{label}/{name}", value) for name, value in model.state_dict().items())


def main() -> None:
    files = {
        "ops": [item for name, row in ROWS.items() for item in evaluate(name, row, True)],
        "extremes": [item for name, row in EXTREME_ROWS.items() for item in evaluate(name, row, False)],
        "training": list(training()),
    }
    for file, items in files.items():
        save_file({name: stored(tensor) for name, tensor in items}, FOLDER / f"{file}.safetensors")


if __name__ == "__main__":
    main()

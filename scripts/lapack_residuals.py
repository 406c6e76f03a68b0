#!/usr/bin/env python3
"""Writes LAPACK's residuals, by way of PyTorch, to tests/fixtures/lapack.json.

tests/suite/ops/linalg/residuals.rs makes the same matrices, and takes the same measures of our results.
"""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, linalg

SHAPES = [(5, 5), (16, 16), (33, 33), (60, 60), (150, 150), (300, 300), (700, 40), (24, 90)]
CONDITIONS = [1, 3, 6]
PRIME = 65521


def scattered(shape: tuple[int, ...], seed: int) -> Tensor:
    positions = (torch.arange(math.prod(shape)) + 1000 * seed) % PRIME
    return (((positions.square() * 31 + positions * 7919) % PRIME).double() * (2 / PRIME) - 1).reshape(shape)


def orthogonal(batch: int, n: int, seed: int) -> Tensor:
    """Two cosine transforms, each after seeded changes of sign."""
    centres = torch.arange(n).double() + 0.5
    cosines = (centres[:, None] * centres * (math.pi / n)).cos() * math.sqrt(2 / n)
    first, second = (cosines * scattered((batch, 1, n), seed + own).sign() for own in (0, 1))
    return first @ second


def size(x: Tensor) -> Tensor:
    return torch.as_tensor(linalg.matrix_norm(x.double()))


def residuals(m: int, n: int, digits: int, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    k, batch = min(m, n), max(1, 300 // m)
    u, v = orthogonal(batch, m, 0)[..., :k], orthogonal(batch, n, 2)[..., :k]
    spectrum = 10 ** torch.linspace(0, -digits, k, dtype=torch.float64)
    a, b = (u * spectrum @ v.mT).to(dtype), scattered((batch, m, 7), 4).to(dtype)

    def miss(whole: Tensor, *factors: Tensor) -> Tensor:
        product = factors[0].double()
        for factor in factors[1:]:
            product = product @ factor.double()
        return size(product - whole) / size(whole)

    def skew(q: Tensor) -> Tensor:
        return miss(torch.eye(q.size(-1)), q.mT, q)

    def backward(a: Tensor, x: Tensor, b: Tensor) -> Tensor:
        return size(a.double() @ x.double() - b) / size(a) / size(x)

    yield "lu", miss(a, *linalg.lu(a))
    q, r = linalg.qr(a)
    yield from {"qr": miss(a, q, r), "qr, Q": skew(q)}.items()
    left, s, right = linalg.svd(a, full_matrices=False)
    yield from {"svd": miss(a, left, s.diag_embed(), right), "svd, U": skew(left), "svd, V": skew(right.mT)}.items()
    x = linalg.lstsq(a, b, driver="gels").solution
    yield "lstsq", size(a.double().mT @ (a.double() @ x.double() - b)) / size(a).square() / size(x)
    if m != n:
        return
    yield "solve", backward(a, linalg.solve(a, b), b)
    yield "inv", backward(a, linalg.inv(a), torch.eye(n))
    product = u * spectrum @ u.mT
    definite = ((product + product.mT) / 2).to(dtype)
    lower = linalg.cholesky(definite)
    yield "cholesky", miss(definite, lower, lower.mT)
    yield "solve_triangular", backward(lower, linalg.solve_triangular(lower, b, upper=False), b)
    yield "cholesky_solve", backward(definite, torch.cholesky_solve(b, lower), b)
    values, vectors = linalg.eigh(definite)
    yield from {"eigh": miss(definite, vectors, values.diag_embed(), vectors.mT), "eigh, V": skew(vectors)}.items()


def main() -> None:
    found = {
        f"{name} {m}x{n} 1e{digits}": {op: float(f"{x.max():.2e}") for op, x in residuals(m, n, digits, dtype)}
        for (name, dtype), (m, n), digits in itertools.product(
            [("f32", torch.float32), ("f64", torch.float64)], SHAPES, CONDITIONS
        )
    }
    lines = ",\n".join(f"{json.dumps(case)}: {json.dumps(own)}" for case, own in found.items())
    (Path(__file__).resolve().parent.parent / "tests/fixtures/lapack.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()

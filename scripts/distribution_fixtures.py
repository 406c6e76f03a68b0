#!/usr/bin/env python3
"""Writes what torch.distributions computes for tests/suite/distributions, in f64 and stored as f32."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributions as D
from safetensors.torch import save_file
from torch import Tensor

FIXTURE = Path(__file__).resolve().parent.parent / "tests/fixtures/distributions.safetensors"
Make = Callable[..., Any]


def between(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(shape)


def real(*shape: int) -> Tensor:
    return between(-2, 2, *shape)


def positive(*shape: int) -> Tensor:
    return between(0.4, 3, *shape)


def large(*shape: int) -> Tensor:
    return between(3, 9, *shape).exp()


def definite(a: Tensor) -> Tensor:
    return a @ a.mT + torch.eye(3)


def factor(a: Tensor) -> Tensor:
    return a.tril(-1) + a.diagonal(0, -2, -1).exp().diag_embed()


class Poisson(D.Poisson):  # type: ignore[misc]
    def entropy(self) -> Tensor:
        """PyTorch has none, so this is the sum over all counts that matter."""
        logs = self.log_prob(torch.arange(20_000, dtype=torch.float64)[:, None, None])
        return -(logs.exp() * logs).sum(0)


def flow(a: Tensor, b: Tensor, c: Tensor) -> Any:
    steps = [D.TanhTransform(), D.AffineTransform(a, c), D.SoftplusTransform(), D.ExpTransform(), D.SigmoidTransform()]
    return D.TransformedDistribution(D.Independent(D.Normal(a / 4, b / 4), 1), steps)


def families() -> dict[str, tuple[Make, list[Tensor]]]:
    """As in tests/suite/distributions/families.rs."""
    return {
        "normal": (D.Normal, [real(2, 1), positive(3)]),
        "log_normal": (D.LogNormal, [real(2, 1), between(0.3, 1, 3)]),
        "uniform": (lambda a, b: D.Uniform(a, a + b), [real(2, 1), positive(3)]),
        "laplace": (D.Laplace, [real(2, 1), positive(3)]),
        "student": (D.StudentT, [between(2.5, 11, 2, 3), real(3), positive(2, 1)]),
        "nearly_normal": (D.StudentT, [large(2, 3), real(3), positive(2, 1)]),
        "exponential": (D.Exponential, [positive(2, 3)]),
        "gamma": (D.Gamma, [between(0.3, 11, 2, 3), positive(3)]),
        "narrow_gamma": (D.Gamma, [between(12, 300, 2, 3), positive(3)]),
        "beta": (D.Beta, [positive(2, 1), positive(3)]),
        "dirichlet": (D.Dirichlet, [positive(2, 3)]),
        "bernoulli": (D.Bernoulli, [between(0.05, 0.95, 2, 3)]),
        "bernoulli_logits": (lambda a: D.Bernoulli(logits=a), [real(2, 3)]),
        "categorical": (D.Categorical, [positive(2, 3)]),
        "categorical_logits": (lambda a: D.Categorical(logits=a), [real(2, 1, 3)]),
        "poisson": (Poisson, [between(0.1, 19, 2, 3)]),
        "busy_poisson": (Poisson, [large(2, 3)]),
        "relaxed_bernoulli": (lambda a, b: D.RelaxedBernoulli(a, logits=b), [between(1, 2), real(2, 3)]),
        "relaxed_categorical": (D.RelaxedOneHotCategorical, [between(1, 2), positive(2, 3)]),
        "covariance": (lambda a, b: D.MultivariateNormal(a, definite(b)), [real(2, 3), real(3, 3)]),
        "precision": (lambda a, b: D.MultivariateNormal(a, precision_matrix=definite(b)), [real(3), real(2, 3, 3)]),
        "factor": (lambda a, b: D.MultivariateNormal(a, scale_tril=factor(b / 2)), [real(2, 2, 3), real(2, 1, 3, 3)]),
        "independent": (lambda a, b: D.Independent(D.Normal(a, b), 1), [real(2, 3), positive(3)]),
        "mixture": (
            lambda a, b, c: D.MixtureSameFamily(D.Categorical(logits=a.expand(2, 4)), D.Independent(D.Normal(b, c), 1)),
            [real(4), real(2, 4, 3), positive(4, 1)],
        ),
        "flow": (flow, [real(2, 3) / 4, positive(3), -between(0.5, 1, 3)]),
    }


ALIKE = "normal log_normal laplace exponential gamma beta dirichlet bernoulli bernoulli_logits categorical poisson"
PAIRS = [(name, name) for name in f"{ALIKE} covariance factor independent".split()]
PAIRS += [(name, "normal") for name in ("uniform", "laplace", "exponential", "gamma", "beta")]
PAIRS += [("normal", "laplace"), ("gamma", "exponential"), ("exponential", "gamma"), ("covariance", "precision")]


def with_gradients(key: str, output: Tensor, inputs: list[Tensor]) -> Iterator[tuple[str, Tensor]]:
    weights = ((torch.arange(output.numel()) * 37 + 11) % 64 / 32 - 0.890625).reshape(output.shape)
    gradients = torch.autograd.grad((output * weights).sum(), inputs, retain_graph=True, materialize_grads=True)
    yield key, output
    yield f"{key}/g", torch.cat([gradient.flatten() for gradient in gradients])


def answers() -> Iterator[tuple[str, Tensor]]:
    torch.manual_seed(0)
    all_given, others = families(), families()
    for name, (make, given) in all_given.items():
        yield from ((f"{name}/{index}", x) for index, x in enumerate(given))
        yield from ((f"{name}/other/{index}", x) for index, x in enumerate(others[name][1]))
        inputs = [x.double().requires_grad_() for x in given]
        distribution = make(*inputs)
        value = distribution.sample((4,))
        value = value.float().double() if value.is_floating_point() else value
        yield f"{name}/value", value
        yield from with_gradients(f"{name}/log_prob", distribution.log_prob(value), inputs)
        for method in ("entropy", "mean", "variance"):
            try:
                result = distribution.entropy() if method == "entropy" else getattr(distribution, method)
            except NotImplementedError:
                continue
            if result.isfinite().all():
                yield from with_gradients(f"{name}/{method}", result, inputs)
    for p, q in PAIRS:
        first, second = ([x.double().requires_grad_() for x in given] for given in (all_given[p][1], others[q][1]))
        divergence = D.kl_divergence(all_given[p][0](*first), others[q][0](*second))
        yield from with_gradients(f"{p}/from/{q}", divergence, first + second)


def main() -> None:
    stored = {key: (x.float() if x.is_floating_point() else x).detach().contiguous().clone() for key, x in answers()}
    save_file(stored, FIXTURE)


if __name__ == "__main__":
    main()

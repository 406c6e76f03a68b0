"""Distributions, against PyTorch's."""

import math

import pytest
import tapegrad as tg
import torch
from support import assert_close
from tapegrad import distributions, nn

FAMILIES = """
    Normal(a, b); LogNormal(a, 0.5); Laplace(0.0, b); StudentT(b + 6, a); Uniform(-b, b); Exponential(b)
    Gamma(b + 1, 2.0); Beta(b + 1, 2.0); Dirichlet(b + 1); Bernoulli(logits=a); Categorical(b); Poisson(b)
    RelaxedBernoulli(b[0] + 1, logits=a); RelaxedOneHotCategorical(b[0] + 1, b); MultivariateNormal(a, b.diag() + 0.2)
    MultivariateNormal(a, precision_matrix=b.diag()); Independent(Normal(a, b), 1)
    MixtureSameFamily(Categorical(logits=a), Normal(a, b))
    TransformedDistribution(Normal(a, b), [AffineTransform(1.0, 0.5), SigmoidTransform(), AffineTransform(a, 2.0)])
"""


def build(library, expression):
    a, b = (library.tensor(own, requires_grad=True) for own in ([0.3, -0.5, 1.0], [0.5, 1.0, 1.5]))
    return eval(expression, vars(library.distributions) | {"a": a, "b": b}), [a, b]


@pytest.mark.parametrize("expression", FAMILIES.strip().replace("\n    ", "; ").split("; "))
def test_a_family_agrees_with_pytorchs(expression, device):
    (ours, parameters), (theirs, others) = build(tg, expression), build(torch, expression)
    assert (ours.batch_shape, ours.event_shape, ours.has_rsample) == (
        theirs.batch_shape,
        theirs.event_shape,
        theirs.has_rsample,
    )
    torch.manual_seed(0)
    values = theirs.sample((4,))
    found, expected = ours.log_prob(tg.asarray(values)), theirs.log_prob(values)
    assert_close(found, expected)
    gradients = zip(
        tg.autograd.grad(found.sum(), parameters, allow_unused=True),
        torch.autograd.grad(expected.sum(), others, allow_unused=True),
        strict=True,
    )
    for own, other in gradients:
        if other is not None:
            assert_close(own, other, 1e-3)
    draws, reference = ours.sample((4000,)), theirs.sample((4000,)).float()
    assert draws.device is device and not draws.requires_grad and draws.shape == reference.shape
    assert (draws.mean(0) - tg.asarray(reference.mean(0))).abs().le(tg.asarray(0.1 * reference.std(0))).all()
    for quantity in "mean", "variance", "entropy()", "probs", "logits":
        try:
            expected = eval(f"theirs.{quantity}")
        except (AttributeError, NotImplementedError):
            continue
        if "Relaxed" not in expression and not expected.isnan().all():
            assert_close(eval(f"ours.{quantity}"), expected)


@pytest.mark.parametrize(
    "pair",
    [
        "Normal(a, b), Normal(0.0, 1.0)",
        "Gamma(b, 2.0), Exponential(b)",
        "Independent(Laplace(a, b), 1), Independent(Normal(b, 1.0), 1)",
    ],
)
def test_a_divergence_agrees_with_pytorchs(pair):
    assert_close(build(tg, f"kl_divergence({pair})")[0], build(torch, f"kl_divergence({pair})")[0])


def test_a_distribution_follows_its_parameter_through_training(device):
    loc = nn.Parameter(tg.zeros(()))
    normal, optimizer = distributions.Normal(loc, 1.0), tg.optim.SGD([loc], lr=0.2)
    for _ in range(30):
        optimizer.step((normal.rsample((500,)) - 3).square().mean().backward())
    assert abs(normal.mean.item() - 3) < 0.1


class Doubling(nn.Module, distributions.Transform):
    def forward(self, x):
        return 2 * x

    def inverse(self, y):
        return y / 2

    def log_abs_det_jacobian(self, x, y):
        return tg.full_like(x, math.log(2))


class Unit(distributions.Distribution):
    has_rsample = True

    def rsample(self, sample_shape=()):
        return tg.rand(sample_shape)

    def log_prob(self, value):
        return tg.zeros_like(value)


def test_families_and_transforms_of_ones_own(device):
    flow = distributions.TransformedDistribution(Unit(), Doubling())
    draws, log_probs = flow.rsample_with_log_prob((1000,))
    assert 1.9 < draws.max() < 2
    for found in log_probs, flow.log_prob(draws):
        assert_close(found, [-math.log(2)] * 1000)


def test_what_a_family_lacks_is_an_error():
    with pytest.raises(ValueError, match="use sample"):
        distributions.Poisson(1.0).rsample()
    with pytest.raises(ValueError, match="exactly one of probs and logits"):
        distributions.Bernoulli()
    with pytest.raises(NotImplementedError, match="closed form"):
        distributions.kl_divergence(distributions.Poisson(1.0), distributions.Normal(0.0, 1.0))
    with pytest.raises(tg.ValueFault, match="test_distributions.py"):
        distributions.Normal(0.0, -1.0).sample().item()

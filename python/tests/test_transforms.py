"""Transforms over nests, custom derivatives, WGSL and solvers."""

import collections
import math

import pytest
import tapegrad as tg
import torch
from support import assert_close
from tapegrad import autograd, nn, solvers
from torch.utils._pytree import tree_leaves, tree_map

Pair = collections.namedtuple("Pair", "first second")


def nested(tree, x):
    return {"total": (tree["w"] @ x + tree["rest"][0].first).sin().sum() * tree["rest"][0].second.sum(), "x": [x**3]}


def scalar(tree, x):
    return nested(tree, x)["total"]


USES = {
    "grad": lambda f, tree, x: f.grad(scalar)(tree, x),
    "argnums": lambda f, tree, x: f.grad(scalar, argnums=(1, 0))(tree, x),
    "aux": lambda f, tree, x: f.grad(lambda *args: (scalar(*args), nested(*args)), has_aux=True)(tree, x),
    "vjp": lambda f, tree, x: f.vjp(nested, tree, x)[1](nested(tree, x)),
    "jvp": lambda f, tree, x: f.jvp(nested, (tree, x), (tree, x.cos())),
    "jacrev": lambda f, tree, x: f.jacrev(nested, argnums=(0, 1))(tree, x),
    "jacfwd": lambda f, tree, x: f.jacfwd(nested)(tree, x),
    "hessian": lambda f, tree, x: f.hessian(scalar, argnums=1)(tree, x),
    "vmap": lambda f, tree, x: f.vmap(nested, in_dims=(None, 1), out_dims=-1)(tree, tree["w"].T),
    "vmap by leaf": lambda f, tree, x: f.vmap(lambda t: (t["a"] * t["b"], t["b"]), ({"a": 0, "b": None},), (1, None))(
        {"a": tree["w"], "b": x}
    ),
    "per example": lambda f, tree, x: f.vmap(f.grad(scalar), in_dims=(None, 0))(tree, tree["w"]),
}


@pytest.mark.parametrize("use", USES)
def test_a_transform_gives_the_structure_and_the_values_of_torch_func(use, device):
    torch.manual_seed(0)
    arguments = {"w": torch.randn(2, 3), "rest": [Pair(torch.randn(2), torch.randn(1))]}, torch.randn(3)
    expected, found = USES[use](torch.func, *arguments), USES[use](tg, *tree_map(tg.asarray, arguments))
    assert tree_map(lambda own: tuple(own.shape), found) == tree_map(lambda own: tuple(own.shape), expected)
    for ours, theirs in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert_close(ours, theirs)


def test_value_and_grad_and_hvp():
    x = tg.tensor([1.0, 2.0])
    (value, aux), gradient = tg.value_and_grad(lambda x, p: ((x**p).sum(), {"text": "kept"}), has_aux=True)(x, p=3)
    assert (value.item(), aux, gradient.tolist()) == (9, {"text": "kept"}, [3, 12])
    assert tg.hvp(lambda x: (x**3).sum(), x, tg.ones(2)).tolist() == [6, 12]


def test_a_tangent_is_matched_by_key_and_not_by_order():
    one, zero = tg.tensor(1.0), tg.tensor(0.0)
    assert tg.jvp(lambda t: t["a"] * 2 + t["b"], ({"a": one, "b": one},), ({"b": zero, "a": one},))[1].item() == 2


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: tg.grad(lambda t: t[0].sum())((x, 2.0)), TypeError, "only tensors have derivatives, not float"),
        (lambda x: tg.grad(lambda m: m(x).sum())(nn.Linear(2, 1)), TypeError, "functional_call"),
        (lambda x: tg.grad(lambda x: x)(x), ValueError, "one element"),
        (lambda x: tg.grad(lambda x: (x.sum(), x))(x), TypeError, "has_aux"),
        (lambda x: tg.grad(tg.sum, argnums=1)(x), IndexError, "argnums"),
        (lambda x: tg.vmap(tg.add)(x, x.numpy()), TypeError, "asarray"),
        (lambda x: tg.vmap(tg.add, in_dims=(0,))(x, x), ValueError, "in_dims"),
        (lambda x: tg.vmap(lambda x: x if x.item() else -x)(x), ValueError, "vmap"),
        (lambda x: tg.jvp(tg.sin, (x,), ([x],)), TypeError, "direction"),
    ],
)
def test_a_misused_transform_says_how(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(tg.ones(2))


def test_per_example_gradients_of_a_module(device):
    model, x = nn.Sequential(nn.Linear(3, 8), nn.GroupNorm(2, 8), nn.Tanh(), nn.Linear(8, 1)), tg.randn(5, 1, 3)
    weights = dict(model.named_parameters())
    each = tg.vmap(tg.grad(lambda weights, row: tg.functional_call(model, weights, row).sum()), (None, 0))(weights, x)
    gradients = model(x[3]).sum().backward()
    for name, parameter in weights.items():
        assert_close(each[name][3], gradients[parameter])


def test_random_draws_under_vmap():
    def draws(randomness):
        return tg.vmap(lambda x: x + tg.rand(()), randomness=randomness)(tg.zeros(3)).unique().numel()

    assert (draws("same"), draws("different")) == (1, 3)


def test_a_checkpoint_runs_once_and_keeps_less(device):
    def run(wrap):
        tg.manual_seed(0)
        x, calls = tg.randn(64, 64, requires_grad=True), []

        def block(x, scale):
            calls.append(scale)
            for _ in range(8):
                x = nn.functional.dropout(x @ x.T * scale, 0.1).tanh()
            return {"y": x}

        before = device.stats()["live_bytes"]
        loss = wrap(block, x, scale=0.1)["y"].sum()
        loss.item()
        return device.stats()["live_bytes"] - before, loss.backward()[x].tolist(), calls

    plain, saving = run(lambda function, *args, **kwargs: function(*args, **kwargs)), run(tg.checkpoint)
    assert saving[1:] == plain[1:] and saving[0] < plain[0] / 4


@autograd.CustomOp
def newton(x, offset, steps):
    """The y with y + exp(y) = x + offset."""
    y = tg.zeros_like(x)
    for _ in range(steps):
        y = y - (y + y.exp() - x - offset) / (1 + y.exp())
    return y


newton.backward(lambda inputs, y, grad: (grad / (1 + y.exp()), None, None))
newton.jvp(lambda inputs, y, tangents: tangents[0] / (1 + y.exp()))


def test_a_custom_op_uses_its_rules_under_every_transform(device):
    x, offset = tg.tensor([0.0, 1.0], requires_grad=True), tg.zeros(2, requires_grad=True)
    y = newton(x, offset, 12).detach()
    gradients = newton(x, offset, 12).sum().backward()
    assert_close(gradients[x], 1 / (1 + y.exp()))
    assert gradients[offset].tolist() == [0, 0]
    assert_close(tg.vmap(tg.hessian(lambda x: newton(x, 0.0, 12)))(x.detach()), -y.exp() / (1 + y.exp()) ** 3)


def test_gradcheck_finds_a_wrong_rule_and_a_missing_rule_is_named():
    square, x = autograd.CustomOp(lambda x: x * x), tg.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ValueError, match=r"test_transforms.py:\d+ has no backward rule.*CustomOp\.backward"):
        square(x).sum().backward()
    square.backward(lambda inputs, y, grad: grad * inputs[0])
    with pytest.raises(tg.Fault, match="gradcheck failed"):
        autograd.gradcheck(square, x)
    assert autograd.gradcheck(lambda x: newton(x, 0.0, 30), x)


SCALE = """
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @group(0) @binding(2) var<uniform> factor: f32;

    @compute @workgroup_size(64)
    fn scale(@builtin(global_invocation_id) id: vec3u) {
        if id.x < arrayLength(&x) { y[id.x] = factor * x[id.x]; }
    }"""


def test_a_kernel_in_wgsl_gets_a_derivative(gpu):
    shader = tg.wgsl.Shader(SCALE)
    triple = autograd.CustomOp(
        lambda x: shader.launch("scale", {"x": x}, {"y": x}, {"factor": 3})[0], takes_batches=True
    )
    triple.backward(lambda inputs, y, grad: triple(grad))
    assert tg.vmap(tg.grad(lambda x: triple(x).square().sum()))(tg.ones(2, 2)).tolist() == [[18, 18]] * 2


def test_bad_wgsl_is_quoted():
    with pytest.raises(ValueError, match=r"(?s)mine.wgsl:8.*fator"):
        tg.wgsl.Shader(SCALE.replace("= factor", "= fator"), "mine.wgsl")


def test_hooks_intermediates_and_sums_of_gradients():
    x = nn.Parameter(tg.tensor([1.0, 2.0]))
    hidden = (x * 3).with_hook(lambda grad: grad.clamp(max=10))
    gradients = hidden.square().sum().backward(including=[hidden])
    assert gradients[x].tolist() == [18, 30] and gradients[hidden].tolist() == [6, 12]
    assert (sum(x.sum().backward() for _ in range(4)) / 2)[x].tolist() == [2, 2]
    assert "weight [1, 2]" in autograd.to_dot((layer := nn.Linear(2, 1))(x), layer)


def test_scans_and_solvers_have_derivatives():
    rate = tg.tensor(0.5, requires_grad=True)
    _, states = tg.associative_scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (rate.expand(3), tg.ones(3)))
    assert states.tolist() == [1, 1.5, 1.75] and states[2].backward()[rate].item() == 2
    plain = solvers.odeint(lambda t, y: {"y": -rate * y["y"]}, {"y": tg.ones(())}, [0, 1])["y"]
    adjoint = solvers.odeint_adjoint(lambda t, y, p: -p["rate"] * y, tg.ones(()), tg.tensor([0.0, 1.0]), {"rate": rate})
    for solution in plain, adjoint:
        assert_close(solution[1].backward()[rate], -math.exp(-0.5), 1e-3)
    root = solvers.root(lambda x, p: x * x - p, rate.detach().sqrt(), rate)
    assert_close(root.backward()[rate], 0.5 / math.sqrt(0.5))
    assert_close(solvers.conjugate_gradient(lambda x, p: p * x, tg.ones(()), rate).backward()[rate], -4.0)


def test_a_gradient_can_be_changed_in_place():
    weight = nn.Parameter(tg.tensor([1.0, 9.0]))
    gradients = weight.square().sum().backward()
    gradients[weight].clamp_(max=5)
    assert gradients[weight].tolist() == [2, 5]


def test_a_functional_call_takes_buffers_and_frozen_parameters():
    layer, x = nn.BatchNorm1d(1, eps=0).eval().requires_grad_(False), tg.ones(1, 1)
    buffers = dict(layer.named_buffers()) | {"running_var": tg.tensor([4.0])}
    gradient = tg.grad(lambda weight: tg.functional_call(layer, ({"weight": weight}, buffers), x).sum())(tg.ones(1))
    assert gradient.item() == 0.5 and layer(x).item() == 1 and not layer.weight.requires_grad

"""Feeds the sample inputs of PyTorch's op_db to every op that we share, and compares values, dtypes and gradients.

`--samples=all` takes every sample. The summary counts them.
"""

import collections
import functools
import random
import warnings

import numpy as np
import pytest
import tapegrad as tg
import torch
from conftest import ROOT
from op_db_differences import CANONICAL, DIFFERENCES, RANDOM, SPELLINGS, UNDEFINED, our_arguments
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

RTOL = 1e-4
DTYPES = [torch.float32, torch.int64, torch.bool, torch.complex64]


def counterpart(op):
    name = op.name
    if spelled := SPELLINGS.get(op.full_name, SPELLINGS.get(name)):
        return spelled
    function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), tg)
    if callable(function):
        return function
    member = getattr(tg.Tensor, name, None) or getattr(tg.Tensor, f"{name}_", None)
    return member.fget if isinstance(member, property) else member


SHARED = [op for op in op_db if counterpart(op)]


def cases():
    for op in SHARED:
        supported = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
        for dtype in supported:
            yield pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype).removeprefix('torch.')}")


def is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def to_ours(value):
    if isinstance(value, torch.Tensor):
        return tg.asarray(value, requires_grad=value.requires_grad)
    if isinstance(value, torch.dtype):
        return getattr(tg, str(value).removeprefix("torch."), value)
    if isinstance(value, torch.device) or isinstance(value, str) and value == "cpu":
        return tg.get_default_device()
    return value


def copied(value, is_widened=False):
    if is_widened and (value is torch.float32 or value is torch.complex64):
        return torch.promote_types(value, torch.float64)
    if not torch.is_tensor(value):
        return value
    dtype = torch.promote_types(value.dtype, torch.float64) if is_widened and is_inexact(value) else value.dtype
    return value.detach().to(dtype, copy=True).requires_grad_(value.requires_grad)


def as_array(value):
    return tg.asarray(value, device="cpu").numpy()


def evaluate(op, function, arguments, library):
    """Each result and, unless they are random, the gradient by each input of a seeded sum of them."""
    result = function(arguments[0], *arguments[1], **arguments[2])
    outputs = [own for own in tree_leaves(CANONICAL.get(op.name, lambda own: own)(result)) if own is not None]
    found = {f"result {place}": own for place, own in enumerate(outputs)}
    inputs = [own for own in tree_leaves(arguments) if getattr(own, "requires_grad", False)]
    total, rng = 0, np.random.default_rng(0)
    for own in outputs:
        real, imaginary = rng.standard_normal((2, *getattr(own, "shape", ())), np.float32)
        if getattr(own, "requires_grad", False) and op.name not in RANDOM:
            weight = real + 1j * imaginary if own.is_complex() else real
            total = total + (own * library.asarray(weight)).sum().real
    if inputs and library.is_tensor(total):
        gradients = library.autograd.grad(total, inputs, allow_unused=True)
        found |= {f"gradient {place}": own for place, own in enumerate(gradients) if own is not None}
    return found


def error_of(values, reference):
    """Equal infinities and NaN have none."""
    agree = (values == reference) | np.isnan(values) & np.isnan(reference)
    return np.where(agree, 0, np.nan_to_num(np.abs(values - reference), nan=np.inf))


def tolerance_for(values):
    """Relative to each value or, where a sum has cancelled, to the largest."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0))
    return RTOL * (sizes + 0.1 * sizes.max(initial=0)) + np.finfo(np.float32).tiny


def assert_close(what, ours, theirs, in_float64):
    """Where PyTorch's own float32 misses its float64 by more than the tolerance, ours may by four times as much."""
    assert ours.shape == theirs.shape, f"{what} has shape {ours.shape}, not {theirs.shape}"
    if theirs.dtype.kind not in "fc":
        return np.testing.assert_array_equal(ours, theirs, what)
    if (error_of(ours, theirs) > tolerance_for(theirs)).any():
        exact = as_array(in_float64()[what])
        their_errors = error_of(theirs, exact)
        allowed = tolerance_for(exact) + 4 * their_errors[np.isfinite(their_errors)].max(initial=0)
        if what.startswith("gradient") and np.abs(exact).max() < 1e-12:
            # Of a constant. Its terms, which cancel, are about as large as the upstream gradient.
            allowed += tolerance_for(np.array([0.0, 1.0]))[0]
        is_wrong = np.minimum(error_of(ours, exact), error_of(ours, theirs)) > allowed
        assert not is_wrong.any(), (
            f"{what} has {ours[is_wrong][:3]}, not {theirs[is_wrong][:3]} or {exact[is_wrong][:3]}"
        )


def compare(op, sample, change=lambda function: function):
    """Returns whether gradients were compared too."""
    given = sample.input, sample.args, sample.kwargs

    def by_pytorch(is_widened):
        return evaluate(op, change(op.op), tree_map(lambda own: copied(own, is_widened), given), torch)

    def ours(input, *args, **kwargs):
        args, kwargs = our_arguments(op.name, args, kwargs)
        return counterpart(op)(input, *args, **kwargs)

    expected, found = by_pytorch(False), evaluate(op, change(ours), tree_map(to_ours, given), tg)
    counts = [sum(what.startswith("result") for what in own) for own in (found, expected)]
    assert counts[0] == counts[1], f"{counts[0]} results, not {counts[1]}"
    for what, theirs in expected.items():
        own = found[what] if what in found else tg.zeros_like(to_ours(theirs))
        if torch.is_tensor(theirs):
            assert own.dtype is to_ours(theirs.dtype), f"{what} is {own.dtype}, not {theirs.dtype}"
        if op.name in RANDOM | UNDEFINED:
            assert as_array(own).shape == theirs.shape
        else:
            assert_close(what, as_array(own), as_array(theirs), functools.cache(lambda: by_pytorch(True)))
    return len(expected) > counts[1]


def outcome_of(op, sample, device):
    try:
        return "agree, in their gradients too" if compare(op, sample) else "agree"
    except Exception as failure:
        known = next((own for own in DIFFERENCES if own.covers(op.name, sample, device, str(failure))), None)
        if known is None:
            raise
    if known.otherwise:
        compare(op, sample, known.otherwise)
    return "differ as listed, and otherwise agree" if known.otherwise else "differ as listed"


def samples_of(op, dtype, config):
    requires_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=requires_grad))
    if (count := config.getoption("samples")) == "all":
        return samples
    picker = random.Random(f"{config.getoption('sample_seed')} {op.full_name} {dtype}")
    return picker.sample(samples, min(int(count), len(samples)))


@pytest.mark.parametrize(("op", "dtype"), list(cases()))
def test_an_op_agrees_with_pytorch(op, dtype, device, request, record_property):
    counts, failures = collections.Counter(), []
    warnings.simplefilter("ignore")
    for sample in samples_of(op, dtype, request.config):
        try:
            counts[outcome_of(op, sample, device)] += 1
        except Exception as failure:
            text = " ".join(f"{type(failure).__name__}: {failure}".split())
            failures.append(f"{text[:500]}\n    for {sample.summary()[:400]}")
    for outcome, count in counts.items():
        record_property(f"op_db's samples on the {device.type} that {outcome}", count)
    assert not failures, f"{len(failures)} samples differ:\n" + "\n".join(failures[:400])


def test_each_difference_is_in_the_manual():
    page = (ROOT / "docs/pytorch.md").read_text(encoding="utf-8")
    rows = page[page.index("## Deliberate differences") :].splitlines()
    assert not [known.row for known in DIFFERENCES if not any(row.startswith(f"| {known.row}") for row in rows)]


def test_every_op_that_the_manual_counts_is_compared():
    import op_coverage

    covered = op_coverage.covered_names(op_coverage.PAGE.read_text(encoding="utf-8"))
    counted = {name for name in op_coverage.distinct_ops() if op_coverage.bare_name(name) in covered}
    assert len(counted) > 400
    assert not counted - {op.name for op in SHARED}

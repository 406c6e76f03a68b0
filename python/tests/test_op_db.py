"""Feeds the sample inputs of PyTorch's op_db to every op that we share, and compares values, dtypes and gradients.

`--samples all` takes every sample. The summary counts them.
"""

import collections
import functools
import random
import warnings

import numpy as np
import pytest
import torch
from conftest import ROOT
from op_db_differences import DIFFERENCES, RANDOM, SPELLINGS, TOLERANCES, UNDEFINED, CANONICAL
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import tapegrad as tg

RTOL = 1e-4
DTYPES = [torch.float32, torch.int64, torch.bool, torch.complex64]


def counterpart(name):
    if name in SPELLINGS:
        return SPELLINGS[name]
    function = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), tg)
    if callable(function):
        return function
    member = getattr(tg.Tensor, name, None) or getattr(tg.Tensor, f"{name}_", None)
    return member.fget if isinstance(member, property) else member


SHARED = [op for op in op_db if counterpart(op.name)]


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


def widened(value):
    if not isinstance(value, torch.Tensor) or not is_inexact(value):
        return value
    return value.detach().to(torch.complex128 if value.is_complex() else torch.float64).requires_grad_(value.requires_grad)


def assert_close(what, ours, theirs, rtol):
    """Relative to each value, or to the largest where a sum has cancelled."""
    ours, theirs = np.asarray(ours), theirs.numpy(force=True) if isinstance(theirs, torch.Tensor) else np.asarray(theirs)
    assert ours.shape == theirs.shape, f"{what}: shape {ours.shape}, not {theirs.shape}"
    if theirs.dtype.kind not in "fc":
        return np.testing.assert_array_equal(ours, theirs, what)
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    np.testing.assert_allclose(ours, theirs, rtol, rtol * 0.1 * largest + 1e-37, err_msg=what)


def results(op, function, arguments):
    result = function(arguments[0], *arguments[1], **arguments[2])
    return [own for own in tree_leaves(CANONICAL.get(op.name, lambda result: result)(result)) if own is not None]


def compare(op, sample):
    """Returns whether gradients were compared too."""
    given = sample.input, sample.args, sample.kwargs
    ours_in = tree_map(to_ours, given)
    theirs_in = tree_map(lambda x: x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x, given)
    theirs, ours = results(op, op.op, theirs_in), results(op, counterpart(op.name), ours_in)
    assert len(ours) == len(theirs), f"{len(ours)} results, not {len(theirs)}"
    rtol = TOLERANCES.get(op.name, RTOL)
    for own, other in zip(ours, theirs, strict=True):
        if torch.is_tensor(other):
            assert own.dtype is to_ours(other.dtype), f"{own.dtype}, not {other.dtype}"
            assert own.shape == other.shape, f"shape {own.shape}, not {tuple(other.shape)}"
        if op.name in RANDOM or op.name in UNDEFINED:
            np.asarray(own)
        else:
            assert_close("value", own, other, rtol)
    inputs = [pair for pair in zip(*map(tree_leaves, (ours_in, theirs_in))) if getattr(pair[1], "requires_grad", False)]
    outputs = [pair for pair in zip(ours, theirs, strict=True) if getattr(pair[1], "requires_grad", False)]
    if not inputs or not outputs or op.name in RANDOM:
        return False
    rng = torch.Generator().manual_seed(0)
    weights = [torch.randn(other.shape, dtype=other.dtype, generator=rng) for _, other in outputs]
    expected = torch.autograd.grad([other for _, other in outputs], [other for _, other in inputs], weights, allow_unused=True)
    total = sum((own * tg.asarray(weight).conj()).real.sum() for (own, _), weight in zip(outputs, weights, strict=True))
    gradients = total.backward() if total.requires_grad else tg.Gradients()
    for place, ((own, other), gradient) in enumerate(zip(inputs, expected, strict=True)):
        found = gradients[own] if own in gradients else tg.zeros_like(own)
        assert_close(f"gradient {place}", found, torch.zeros_like(other) if gradient is None else gradient, rtol)
    return True


def samples_of(op, dtype, config):
    requires_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=requires_grad))
    if (count := config.getoption("samples")) == "all":
        return samples
    picker = random.Random(f"{config.getoption('sample_seed')} {op.full_name} {dtype}")
    return picker.sample(samples, min(int(count), len(samples)))


@pytest.mark.parametrize(("op", "dtype"), cases())
def test_an_op_agrees_with_pytorch(op, dtype, device, request, record_property):
    counts, failures = collections.Counter(), []
    warnings.simplefilter("ignore")
    for sample in samples_of(op, dtype, request.config):
        try:
            counts["agree, gradients too" if compare(op, sample) else "agree"] += 1
        except Exception as failure:
            text = f"{type(failure).__name__}: {failure}"
            if any(known.covers(op.name, sample, dtype, device, text) for known in DIFFERENCES):
                counts["differ on purpose"] += 1
            else:
                failures.append(f"{' '.join(text.split())[:500]}\n    for {sample.summary()[:400]}")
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

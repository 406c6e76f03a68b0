"""That each op is declared, typed and documented, and that the stubs are current."""

import inspect
import json
import pickle
import re
import subprocess
import sys

import api
import api_listing
import pytest
import tapegrad as tg
import write_stubs
from conftest import ROOT
from tapegrad import nn, optim

F = nn.functional
NAMESPACES = [tg, tg.Tensor, F, tg.linalg, tg.fft, tg.special, nn.utils]

# Rust has a method for each case that Python tells by an argument.
VARIANTS = re.compile("(_(as|async|by|dim|exact|keepdim|with))+$")
OTHER_NAMES = {
    "dims": tg.Tensor.shape,
    "from_indices": tg.asarray,
    "from_slice": tg.asarray,
    "gelu_tanh": F.gelu,
    "index": tg.Tensor.__getitem__,
    "is_tracked": tg.Tensor.requires_grad,
    "linear_activation": F.linear,
    "log_sigmoid": F.logsigmoid,
    "slice": tg.Tensor.__getitem__,
    "slice_assign": tg.Tensor.__setitem__,
    "to_dtype": tg.Tensor.to,
    "to_vec": tg.Tensor.tolist,
    "trunc_divide": tg.div,
    "where_": tg.where,
}


def without_python_names(ops):
    def is_named(name):
        return name in OTHER_NAMES or any(hasattr(namespace, name) for namespace in NAMESPACES)

    names = (op.rpartition("::")[2] for op in ops)
    return {name for name in names if not is_named(name) and not is_named(VARIANTS.sub("", name))}


@pytest.mark.needs_cargo
def test_every_public_op_of_rust_has_a_python_name():
    metadata = json.loads(api.cargo("metadata", "--format-version=1", "--no-deps"))
    crate = api.document(ROOT / metadata["target_directory"], "--package", "tapegrad")
    functions = {line.partition(": fn")[0] for line in api_listing.Listing(crate, set()).lines if ": fn" in line}
    ops = [name for name in functions if re.fullmatch(r"((Tensor|linalg|fft|nn)::\w+|associative_scan)", name)]
    assert len(ops) > 350
    assert without_python_names([*ops, "Tensor::a_new_op"]) == {"a_new_op"}


def test_the_stubs_are_those_of_the_declarations():
    stale = [path.name for path, text in write_stubs.stubs().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python/write_stubs.py"


def test_one_declaration_gives_the_signature_the_docstring_and_the_method():
    assert str(inspect.signature(tg.sum)).replace("'", "") == (
        "(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor"
    )
    assert tg.sum.__doc__.startswith("The sum over `dim`") and tg.Tensor.sum is tg.sum
    assert pickle.loads(pickle.dumps(F.gelu)) is F.gelu


def test_all_that_is_public_has_a_docstring():
    modules = [own for own in NAMESPACES if own is not tg.Tensor] + [nn, optim, optim.lr_scheduler, tg.distributions]
    members = {
        f"{own.__name__}.{name}": value for own in modules for name, value in vars(own).items() if name[0] != "_"
    }
    ours = {name: own for name, own in members.items() if getattr(own, "__module__", "").startswith("tapegrad")}
    assert len(ours) > 500
    assert not [name for name, own in ours.items() if not own.__doc__]


def test_a_type_checker_follows_the_stubs(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import tapegrad as tg\n"
        "x = tg.zeros(2, 3).sum(dim=0, keepdim=True) @ tg.ones(3) + 1\n"
        "reveal_type(x.sort().values.lerp(x, 0.5).max(0).indices)\n"
        "x.sum(axis=0)\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={ROOT}/target/mypy", program]
    report = subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True).stdout
    assert 'Revealed type is "tapegrad._tensor.Tensor"' in report
    assert 'Unexpected keyword argument "axis"' in report and "Found 1 error" in report

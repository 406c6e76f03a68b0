"""The programs that users meet first: the manual's code, the notebook, and the benchmark's models."""

import doctest
import re

import bench
import nbclient
import nbformat
import pytest
import tapegrad as tg
from conftest import ROOT


def test_train_py_runs(device, run_python):
    ended = run_python((ROOT / "python/tests/train.py").read_text(encoding="utf-8"), device)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_code_runs(page, device, tmp_path, monkeypatch):
    # A name is first looked for as a folder, so no test needs a network.
    monkeypatch.chdir(tmp_path)
    tg.hub.Tokenizer.from_pretrained(ROOT / "tests/fixtures/tokenizers/chat").save_pretrained(
        name := "distilbert/distilgpt2"
    )
    tg.models.CausalLm(
        {"model_type": "gpt2", "vocab_size": 280, "n_embd": 8, "n_layer": 1, "n_head": 2}
    ).save_pretrained(name)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "manual"})


def test_the_packages_docstring_runs():
    assert doctest.testmod(tg) == (0, 3)


def test_the_notebook_trains_and_plots(device, monkeypatch):
    monkeypatch.setenv("TAPEGRAD_DEVICE", device.type)
    notebook = nbformat.read(ROOT / "python/tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=ROOT / "python", timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    figures = dict(re.findall(r"(.+): (\S+)", "".join(output.get("text", "") for output in outputs)))
    assert float(figures["accuracy"]) > 0.96 and float(figures["largest error"]) < 0.01
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert device.name in outputs[0].data["text/plain"]


@pytest.mark.parametrize("workload", ["mlp", "gpt-mini"])
def test_a_benchmarks_model_learns(workload):
    step = bench.WORKLOADS[workload]()
    assert step().item() > step().item()

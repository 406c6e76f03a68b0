import os
import subprocess
import sys
from pathlib import Path

import pytest
import tapegrad as tg

ROOT = Path(__file__).resolve().parents[2]
# So that the interpreters which tests start import the same package.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(Path(tg.__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
)


def find_devices():
    """The CPU, and the best adapter if there is one. `TAPEGRAD_REQUIRE_GPU` makes its absence a failure."""
    try:
        return {"cpu": "CPU", "gpu": tg.device("gpu").name}
    except tg.Fault:
        if os.environ.get("TAPEGRAD_REQUIRE_GPU"):
            raise
        return {"cpu": "CPU"}


DEVICES = find_devices()


def pytest_report_header():
    return f"tapegrad's devices: {', '.join(DEVICES.values())}" + ("" if "gpu" in DEVICES else "; there is no adapter")


def pytest_addoption(parser):
    parser.addoption("--samples", default="2", help="op_db's samples for each op and dtype: a number, or 'all'")
    parser.addoption("--sample-seed", type=int, default=0, help="picks those samples")


@pytest.fixture(params=DEVICES)
def device(request):
    """Runs the test with each device as the default."""
    with tg.device(request.param) as device:
        yield device


@pytest.fixture
def gpu():
    if "gpu" not in DEVICES:
        pytest.skip("there is no adapter")
    with tg.device("gpu") as device:
        yield device


@pytest.fixture(autouse=True)
def fresh_start():
    tg.set_default_device("cpu")
    tg.manual_seed(0)


@pytest.fixture
def run_python(tmp_path):
    """Runs code as a script of its own, with this default device, and returns how that ended."""

    def run(code, device, timeout=120):
        script = tmp_path / "script.py"
        script.write_text(code, encoding="utf-8")
        variables = os.environ | {"TAPEGRAD_DEVICE": device.type}
        command = [sys.executable, script]
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=timeout)

    return run


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that the tests of op_db record."""
    totals = {}
    for report in (report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, ())):
        for name, count in report.user_properties:
            totals[name] = totals.get(name, 0) + count
    for name, count in sorted(totals.items()):
        terminalreporter.write_line(f"{name}: {count}")

"""Exceptions, signals, threads, forks and exits."""

import contextlib
import gc
import inspect
import math
import os
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest
import tapegrad as tg
from tapegrad import nn, optim
from tapegrad.nn import functional as F


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x @ x, ValueError, r"\[2, 3\]"),
        (lambda x: nn.Linear(4, 1)(x), ValueError, r"\[2, 3\]"),
        (lambda x: x.sum(dim=2), IndexError, "axis 2"),
        (lambda x: x.sum(axis=0), TypeError, "axis"),
        (
            lambda x: x.sum("0"),
            TypeError,
            r"sum\(\): argument 'dim' must be an int or a sequence of ints \| None, not str",
        ),
        (lambda x: x.long() @ x.long().T, TypeError, r"needs floats, not int64; convert with to\(\)"),
        (lambda x: tg.cat([x, None]), TypeError, "a sequence of Tensor and NoneType"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x.long() + 2**70, ValueError, "cannot be 1180591620717411303424"),
        (lambda x: tg.zeros(-1), ValueError, "cannot be"),
        (lambda x: tg.zeros(2**40, 2**40), ValueError, "too many"),
        (lambda x: tg.zeros(1, dtype=np.float32), TypeError, "a tapegrad dtype"),
        (lambda x: x.to("cuda"), ValueError, "'gpu'"),
        (lambda x: F.gelu(x, "fast"), ValueError, "one of 'none', 'tanh', not 'fast'"),
        (lambda x: F.elu(x, nn.Parameter(tg.ones(()))), TypeError, "no gradient"),
        (lambda x: x.sum().backward(), ValueError, "no history; compute it from a Parameter"),
        (lambda x: optim.SGD([x], lr=1), TypeError, "nn.Parameter"),
        (lambda x: optim.SGD(nn.Linear(1, 1), lr=-1), ValueError, "lr"),
        (lambda x: x.requires_grad_().backward(), ValueError, "a `gradient`"),
        (lambda x: tg.load("no such file"), FileNotFoundError, "no such file"),
        (lambda x: tg.load(__file__), ValueError, "test_failures.py"),
    ],
)
def test_a_mistake_is_pythons_own_error_at_the_users_line(mistake, error, message, capfd):
    with pytest.raises(error, match=message) as raised:
        mistake(tg.ones(2, 3))
    ours = [entry for entry in raised.traceback if str(entry.path) == __file__]
    assert ours[-1].lineno + 1 == mistake.__code__.co_firstlineno
    assert capfd.readouterr() == ("", "")


def test_a_fault_names_the_line_that_caused_it(device):
    table, x = nn.Embedding(3, 2), tg.ones(2, 2)
    line = next_line()
    rows = table(tg.tensor([1, 7]))
    with pytest.raises(IndexError, match="index 7 is out of range") as raised:
        (rows * 2).sum().item()
    assert isinstance(raised.value, tg.Fault) and line in str(raised.value)
    line = next_line()
    inverse = tg.linalg.inv(x)
    with pytest.raises(tg.ValueFault, match=f"{line}: the matrix is singular"):
        inverse.numpy()
    assert x.sum().item() == 4


def test_a_fault_skips_a_step_and_loses_nothing(device):
    model = nn.Linear(2, 3)
    optimizer, before = optim.SGD(model, lr=1), model.weight.tolist()
    line = next_line()
    loss = F.cross_entropy(model(tg.ones(1, 2)), tg.tensor([3]))
    optimizer.step(loss.backward())
    with pytest.raises(tg.IndexFault, match=f"skipped.*{line}"):
        model.weight.tolist()
    assert model.weight.tolist() == before


def test_an_anomaly_and_a_warning_name_their_lines(device):
    def loss(x):
        y = x.sqrt()
        return y.sum().backward()

    with pytest.raises(tg.Fault, match=f"backward pass of sqrt at {__file__}:{loss.__code__.co_firstlineno + 1}"):
        tg.autograd.detect_anomalies(loss, tg.zeros(1, requires_grad=True))
    with pytest.warns(UserWarning, match="dropout has no effect") as caught:
        nn.GRU(1, 1, dropout=0.5)(tg.ones(1, 1))
    assert caught[0].filename == __file__


def test_running_out_of_memory_is_a_memory_error(device):
    device.set_memory_budget(device.stats()["live_bytes"] + 2**20)
    try:
        with pytest.raises(MemoryError):
            tg.randn(2**20).numpy()
    finally:
        device.set_memory_budget(None)
    assert tg.ones(2**20).sum().item() == 2**20


class Mine(Exception):
    pass


def fail(*_):
    raise Mine


def failing_rule(x):
    op = tg.autograd.CustomOp(tg.sin)
    op.backward(fail)
    return tg.grad(lambda x: op(x).sum())(x)


@pytest.mark.parametrize(
    "transform",
    [
        tg.grad(fail),
        tg.vmap(tg.hessian(tg.no_grad()(fail))),
        lambda x: tg.jvp(tg.precision("mixed")(fail), (x,), (x,)),
        lambda x: tg.checkpoint(fail, x),
        lambda x: tg.autograd.detect_anomalies(fail, x),
        lambda x: x.clone().requires_grad_().with_hook(fail).sum().backward(),
        lambda x: optim.LBFGS(nn.Linear(1, 1)).step(fail),
        failing_rule,
    ],
)
def test_an_exception_inside_a_transform_leaves_all_in_order(transform, device, capfd):
    with pytest.raises(Mine) as raised:
        transform(tg.ones(2, 2))
    assert raised.traceback[-1].name == "fail" and capfd.readouterr() == ("", "")
    x = tg.ones(2, 2, requires_grad=True)
    assert (x @ x).dtype is tg.float32 and (x @ x).sum().backward()[x].tolist() == [[4, 4], [4, 4]]


def test_an_exception_inside_a_functional_call_restores_the_parameters():
    model = nn.Linear(1, 1, bias=False)
    hook = model.register_forward_hook(fail)
    with pytest.raises(Mine):
        tg.functional_call(model, {"weight": tg.full((1, 1), 9.0)}, tg.ones(1))
    hook.remove()
    assert model(tg.ones(1)).item() == model.weight.item() != 9


def long_work():
    """A chain of products of the identity, whose read takes three seconds or so. Its sum is its size."""
    size, seconds = 256, 0
    while seconds < 0.01:
        size *= 2
        eye = tg.eye(size)
        for _ in range(2):
            start = time.perf_counter()
            (eye @ eye).sum().item()
            seconds = time.perf_counter() - start
    x = eye
    for _ in range(math.ceil(3 / seconds)):
        x = x @ eye
    return x.sum(), size


@pytest.fixture
def ctrl_c():
    """Python's usual handler, which it leaves out in a shell's background job."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("wait", [tg.Tensor.item, tg.Tensor.cpu, lambda _: tg.synchronize()])
def test_ctrl_c_ends_a_wait_and_loses_nothing(wait, device, ctrl_c):
    # It would raise the faults of earlier tests.
    with contextlib.suppress(tg.Fault):
        tg.synchronize()
    total, size = long_work()
    if wait is tg.Tensor.cpu and device.type == "cpu":
        wait = tg.Tensor.numpy
    # Were the signal noticed only after the first wait, no work would be left for the second to interrupt.
    for _ in range(2):
        # This thread can send it only because the wait lets go of the GIL.
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                wait(total)
        finally:
            timer.cancel()
    assert total.item() == size


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timer that signals")
def test_a_signals_handler_may_save_a_model_that_is_being_moved(gpu, tmp_path):
    model = nn.Linear(1, 1)
    model.weight.data.fill_(long_work()[0])
    previous = signal.signal(signal.SIGALRM, lambda *_: model.save_safetensors(tmp_path / "saved"))
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    model.cpu()
    signal.signal(signal.SIGALRM, previous)
    assert tg.load(tmp_path / "saved")["weight"].item() == model.weight.item() >= 512


def test_threads_share_a_device_and_a_model(device):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), tg.randn(4, 8)
    expected, found = model(x).sum().backward()[model[0].weight].tolist(), []

    def work():
        for _ in range(20):
            gradient = tg.grad(lambda w: tg.functional_call(model, {"0.weight": w}, x).sum())(model[0].weight.detach())
            found.append(gradient.tolist())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [expected] * 80


FORK = """
import multiprocessing, os, threading, warnings
os.register_at_fork(before=lambda: tg.ones(1), after_in_child=lambda: tg.manual_seed(os.getpid()))
import tapegrad as tg

warnings.simplefilter("ignore", DeprecationWarning)
inherited, is_done = tg.ones(300, 300), threading.Event()

def keep_busy():
    while not is_done.is_set():
        for x in inherited, tg.ones(300, 300, device="cpu"):
            (x @ x).sum().item()

def in_child(_):
    try:
        old = (inherited @ inherited).sum().item()
    except tg.Fault as fault:
        old = str(fault)
    return tg.ones(300, 300) @ tg.ones(300), old

thread = threading.Thread(target=keep_busy)
thread.start()
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    results = pool.map(in_child, range(10), 1)
is_done.set()
thread.join()
assert all(new.sum() == 300**2 for new, _ in results) and (inherited @ inherited).sum() == 300**3
print(*{old for _, old in results})
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_worker_computes_on_the_cpu_and_is_refused_the_gpu(device, run_python):
    ended = run_python(FORK, device)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ("was forked" if device.type == "gpu" else "27000000.0") in ended.stdout


EXIT = """
import atexit, sys, threading
import tapegrad as tg

def train(started):
    model = tg.nn.Linear(256, 256)
    optimizer = tg.optim.Adam(model)
    while True:
        optimizer.step(model(tg.randn(256, 256)).with_hook(abs).square().mean().backward())
        started.set()

threading.Thread(target=train, args=[started := threading.Event()], daemon=True).start()
started.wait()
x = tg.ones(512, 512, requires_grad=True).with_hook(print)
held = [x @ x for _ in range(20)]
x.device.flush()
pending = (x @ x).sin()
tg.no_grad().__enter__()
atexit.register(lambda: print(x.sum().item()))
sys.exit(3)
"""


def test_the_interpreter_exits_cleanly_with_work_in_flight(device, run_python):
    ended = run_python(EXIT, device)
    assert (ended.returncode, ended.stdout, ended.stderr) == (3, "262144.0\n", "")


def test_steps_leave_memory_flat(device):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    optimizer, negate = optim.AdamW(model), tg.autograd.CustomOp(tg.neg)
    negate.backward(lambda inputs, y, grad: -grad)

    def after(steps):
        for _ in range(steps):
            loss = negate(model(tg.asarray(np.ones((8, 4), np.float32))[1:])).sum()
            optimizer.step(loss.backward())
        loss.item()
        # Python keeps up to 4,096 names of attributes that it was asked for.
        sys._clear_type_cache()
        return sys.getallocatedblocks(), device.stats()["live_bytes"]

    # Without the collector, so that nothing may wait for it in a cycle.
    gc.disable()
    try:
        (blocks, live), (later_blocks, later_live) = after(100), after(1000)
    finally:
        gc.enable()
    assert later_blocks - blocks < 100 and later_live == live


def test_a_finished_graph_lets_go_of_its_python_functions():
    def hook(grad):
        return grad

    watcher, loss = weakref.ref(hook), tg.ones(1, requires_grad=True).with_hook(hook).sum()
    loss.backward()
    del hook, loss
    tg.ones(1)
    assert watcher() is None

"""Operators, indexing, writing in place, printing and the defaults."""

import operator
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tapegrad as tg
import torch
from support import assert_close
from tapegrad import nn

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "eq", "ne", "ge", "gt"]


@pytest.mark.parametrize("name", ARITHMETIC)
def test_operators_promote_as_in_pytorch(name, device):
    apply = getattr(operator, name)
    for values in torch.tensor([1, 2, 3]), torch.tensor([1.5, 2, 3]), torch.tensor([1.5, 2, 3]).half(), torch.tensor(2):
        for other in 2, 2.5, values:
            for order in slice(None), slice(None, None, -1):
                expected = apply(*[values, other][order])
                found = apply(*[tg.asarray(values), tg.asarray(other) if other is values else other][order])
                assert str(found.dtype).split(".")[1] == str(expected.dtype).split(".")[1]
                assert_close(found, expected, 2e-3 if expected.dtype is torch.half else 1e-5)


def test_numpy_values_are_operands_on_either_side(device):
    x, array = tg.tensor([1.0, 2.0]), np.float32([10, 20])
    for result in array - x, -(x - array), np.float32(9) * x, x * np.int64(9):
        assert isinstance(result, tg.Tensor) and result.device is device and result.tolist() == [9, 18]
    assert (x == None) is False and x != "text"  # noqa: E711


def random_key(rng, shape):
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.choice(["int", "slice", "slice", "new", "array", "mask", "rest", "bool"])
        bound = [None, *range(-size - 1, size + 2)]
        if kind == "int":
            key.append(rng.randrange(-size, size))
        elif kind == "slice":
            key.append(slice(rng.choice(bound), rng.choice(bound), rng.choice([None, 1, 2, -1, -2])))
        elif kind == "array":
            positions = rng.sample(range(-size, 0), rng.choice([1, 2]))
            key.append(rng.choice([positions, np.array(positions)[:, None], np.array(positions[0])]))
        elif kind == "mask":
            axes = rng.choice([1, 2])
            mask = np.zeros(shape[axis : axis + axes], bool)
            mask.flat[rng.sample(range(mask.size), 2)] = True
            key.append(mask)
            axis += mask.ndim - 1
        elif kind == "rest" and not any(entry is ... for entry in key):
            key.append(...)
            axis = rng.randint(axis, len(shape)) - 1
            # What follows must name all the axes that are left.
            return tuple(key + [rng.choice([0, [1, 0], slice(None, None, -1)]) for _ in shape[axis + 1 :]])
        else:
            key.append(True if kind == "bool" else None)
            axis -= 1
        axis += 1
    return tuple(key)


def test_indexing_and_assignment_are_numpys(device):
    rng, values = random.Random(0), np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    for _ in range(2000 if device.type == "cpu" else 60):
        key = random_key(rng, values.shape)
        ours = tuple(tg.asarray(own) if isinstance(own, np.ndarray) and rng.random() < 0.5 else own for own in key)
        x, expected = tg.asarray(values), values.copy()
        np.testing.assert_array_equal(x[ours].numpy(), values[key], str(key), strict=True)
        new = rng.choice([-1.0, -values[key], -values[key][(None,) * 2]])
        x[ours], expected[key] = new, new
        np.testing.assert_array_equal(x.numpy(), expected, str(key))


def test_gradients_pass_through_indexing_and_assignment(device):
    def compute(library):
        x, y = (library.arange(float(count)).requires_grad_() for count in (12, 2))
        z = x.reshape(3, 4) * 2
        z[[0, 2], 1] = y**2
        z[z > 17] = 0
        z[1] += z[2]
        return library.autograd.grad((z[:, library.tensor([3, 1, 1])] ** 2).sum(), [x, y])

    for found, expected in zip(compute(tg), compute(torch), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), 1.5, "a", [0.5], (..., ...), [True], ([0, 1], [0, 1, 1]), ([0], 9)])
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        tg.zeros(3, 2)[key]


def test_a_change_in_place_reaches_every_name_of_that_tensor_and_no_other():
    x = tg.zeros(3)
    same, before, part = x, x.clone(), x[1:]
    x += 1
    x.mul_(3).clamp_(max=2)
    x[0] = 5
    assert (same.tolist(), before.tolist(), part.tolist()) == ([5, 2, 2], [0, 0, 0], [0, 0])


WRITES = """
    x[0][1] = 5 | x[:, 1:][0].zero_() | x.data[0][::2].fill_(7) | x.data.clamp_(1, 2) | x.data -= 1 | x[0] += x[1]
    for row in x: row /= 2 | a, b = x[0], x[:, 0]; a += 1; b *= 3 | old = x.data; x += 1; old.mul_(2) | x.data = x + 1
    x[[0, 1]].zero_() | x[x > 1].zero_() | x.clone().zero_() | lib.nn.init.ones_(x[1:]) | x.fill_diagonal_(9)
"""


@pytest.mark.parametrize("statement", WRITES.strip().replace("\n    ", " | ").split(" | "))
@pytest.mark.parametrize("kind", ["start", "start.requires_grad_()", "lib.nn.Parameter(start)"])
def test_a_write_to_a_part_reaches_its_whole_as_in_pytorch(statement, kind):
    def written(lib):
        x = eval(kind, {"lib": lib, "start": lib.arange(6.0).reshape(2, 3).clone()})
        with lib.no_grad():
            exec(statement, {"lib": lib, "x": x})
        return x.tolist(), x.requires_grad

    assert written(tg) == written(torch)


def test_a_write_that_cannot_be_passed_on_is_refused():
    x, layer = tg.zeros(2, 2), nn.Linear(2, 2)
    for view in x.T, x.T[0], x.view(-1), x.detach(), x.chunk(2)[0], layer.state_dict()["bias"], layer.bias.data.view(2):
        with pytest.raises(ValueError, match="view of another"):
            view[0] = 1
    orphan = tg.zeros(4).reshape(2, 2)
    orphan[0][1] = 1
    assert orphan.sum() == 1


def test_threads_lose_none_of_each_others_writes():
    grid = tg.zeros(2, 500)

    def fill(row):
        for column in range(500):
            grid[row, column] = 1

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, range(2)))
    assert grid.sum() == 1000


def test_a_clone_has_a_gradient_of_its_own_and_none_under_no_grad():
    for x in tg.tensor([2.0], requires_grad=True), nn.Parameter(tg.tensor([2.0])):
        with tg.no_grad():
            constant = x.clone()
        first, second = x.clone(), x.clone()
        gradients = tg.autograd.grad([first**2 * second, constant * x], [first, second, x])
        assert [own.item() for own in gradients] == [8, 4, 14]


def test_a_change_in_place_keeps_the_shape_and_the_kind():
    x = tg.arange(3)
    with pytest.raises(TypeError, match="cannot be written"):
        x /= 2
    with pytest.raises(ValueError, match="shape"):
        x += tg.zeros(2, 3).long()
    assert x.tolist() == [0, 1, 2]


def test_descent_by_hand_keeps_tensors_and_parameters_trainable(device):
    for weight in tg.tensor([1.0], requires_grad=True), nn.Parameter(tg.tensor([1.0])):
        for _ in range(3):
            gradients = (weight**2).sum().backward()
            with tg.no_grad():
                weight -= 0.25 * gradients[weight]
        assert weight.item() == 0.125 and weight.requires_grad


def test_a_parameter_changes_only_where_that_is_not_recorded():
    weight = nn.Parameter(tg.ones(2))
    with pytest.raises(ValueError, match="no_grad"):
        weight.mul_(2)
    with pytest.raises(ValueError, match="no_grad"):
        weight.zero_()
    weight.data.mul_(2)
    weight.data[0] = 7
    weight.data += 1
    assert weight.tolist() == [8, 3]
    with pytest.raises(ValueError, match="keeps its shape, dtype"):
        weight.data = weight.data.half()
    hidden = weight * 2
    with tg.no_grad(), pytest.raises(ValueError, match="history"):
        hidden.clamp_(0, 1)


def test_printing():
    assert repr(tg.tensor([[1.5, -2], [3, 4]], requires_grad=True)) == (
        "tensor([[ 1.5000, -2.0000],\n        [ 3.0000,  4.0000]], requires_grad=True)"
    )
    assert repr(tg.tensor([True, False])) == "tensor([ True, False])"
    assert repr(tg.tensor([1 + 2j])) == "tensor([1.0+2.0j])"
    assert repr(tg.arange(2000).int()).endswith("1999], shape=(2000,), dtype=tapegrad.int32)")
    assert repr(tg.zeros(0, 3)) == "tensor([], shape=(0, 3))"
    assert repr(nn.Parameter(tg.ones(1))) == "Parameter([1.0], requires_grad=True)"
    assert f"{tg.tensor(0.126):.2f} {tg.tensor(3)}" == "0.13 3"


def test_printing_names_a_gpu_and_shows_a_fault(gpu):
    assert repr(tg.ones(1)) == "tensor([1.0], device='gpu:0')"
    assert "index 5 is out of range" in repr(tg.ones(2)[tg.tensor([5])])


def test_python_protocols():
    x = tg.arange(6).reshape(2, 3)
    assert (len(x), x.size(), x.size(-1), x.size, [row.tolist() for row in x]) == (2, (2, 3), 3, 6, x.tolist())
    assert (int(x[1, 1]), float(x[0, 1]), "abc"[x[0, 2]], 5 in x, {x: 1}[x]) == (4, 1.0, "c", True, 1)
    with pytest.raises(ValueError, match="neither true nor false"):
        bool(x)
    with pytest.raises(AttributeError, match="gradients are values"):
        _ = x.grad


def test_a_seed_gives_one_stream_on_every_device(device):
    tg.manual_seed(7)
    first, second = tg.rand(4), tg.rand(4, device="cpu")
    own = tg.Generator(7)
    assert first.device is device and first.tolist() != second.tolist()
    assert [tg.rand(4, generator=own, device="cpu").tolist() for _ in range(2)] == [first.tolist(), second.tolist()]


def test_moving_between_devices_converts_on_the_cpu(gpu):
    wide = tg.tensor([0.1], dtype=tg.float64, device="cpu")
    assert wide.to(gpu, tg.float32).to("cpu", tg.float64).item() == np.float32(0.1)
    with tg.device("cpu"):
        assert tg.ones(1).device.type == "cpu"
    assert tg.ones(1).device is gpu


def test_no_grad_holds_for_a_block_a_function_or_a_generator_and_on_one_thread():
    x, seen = tg.ones(1, requires_grad=True), []

    @tg.no_grad()
    def generate():
        yield (x * 2).requires_grad

    with tg.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    for inside in generate():
        seen += [inside, (x * 2).requires_grad]
    assert seen == [True, False, False, True]
    with tg.set_grad_enabled(False):
        assert not tg.is_grad_enabled() and tg.enable_grad()(lambda: x * 2)().requires_grad
    assert tg.is_grad_enabled() and not tg.no_grad(tg.is_grad_enabled)()


def test_precision_holds_for_a_block(device):
    x = tg.ones(2, 2)
    with tg.precision("mixed"):
        with tg.autocast(dtype=tg.bfloat16):
            assert (x @ x).dtype is tg.bfloat16
        assert (x @ x).dtype is tg.float16
    assert (x @ x).dtype is tg.float32

"""NumPy, DLPack, pickles, PyTorch's DataLoader, einops and the array API."""

import copy
import inspect
import pickle

import array_api_strict
import einops
import einops.array_api
import numpy as np
import pytest
import tapegrad as tg
import torch
from support import assert_close
from tapegrad import nn, optim

GRID = np.arange(24).reshape(4, 6)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float32", "complex64"])
def test_any_layout_of_numpy_goes_both_ways(dtype, device):
    grid = GRID.astype(dtype)
    unaligned = np.frombuffer(b"\0" + grid.tobytes(), dtype, offset=1)
    swapped = grid.astype(grid.dtype.newbyteorder())
    for array in (
        grid.T,
        grid[::-1, ::2],
        np.broadcast_to(grid[1], (2, 6)),
        np.array(grid[1, 1]),
        grid[:0],
        unaligned,
        swapped,
    ):
        back = np.asarray(tg.asarray(array))
        assert back.dtype == dtype and back.shape == array.shape and back.flags.writeable and (back == array).all()


def test_no_memory_is_shared_with_numpy():
    array = np.ones(3, np.float32)
    x = tg.asarray(array)
    array[0] = x.numpy()[1] = 5
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="copied"):
        np.asarray(x, copy=False)


def test_float64_stays_on_the_cpu_and_is_refused_on_a_gpu(gpu):
    assert tg.asarray(np.array([0.1]), device="cpu").item() == 0.1
    for values in np.ones(2), np.float64(1), np.ones(1, complex), torch.ones(1).double():
        with pytest.raises(TypeError, match=r"a GPU has no .*; pass dtype=tapegrad\.\w+ to round it"):
            tg.asarray(values)
    assert tg.asarray(np.array([0.1]), dtype=tg.float32).item() == tg.asarray([0.1]).item() == np.float32(0.1)


def test_other_dtypes_widen_or_are_refused():
    assert tg.asarray(np.int8([-3])).dtype is tg.int32 and tg.asarray(np.uint32([2**32 - 1])).item() == 2**32 - 1
    assert tg.asarray(torch.tensor([1.5]).bfloat16()).dtype is tg.bfloat16
    assert tg.tensor([1.5]).bfloat16().numpy().tolist() == [1.5]
    for values, dtype in (
        (np.uint64([2**63]), None),
        ([300], tg.uint8),
        ([np.nan], tg.int32),
        (np.ma.masked_less([1, 2], 2), None),
    ):
        with pytest.raises(ValueError):
            tg.asarray(values, dtype=dtype)
    for values in "text", [None], np.array(["2026"], "datetime64[Y]"), [2**70]:
        with pytest.raises(TypeError):
            tg.asarray(values)


def test_tensors_in_lists_keep_their_history():
    x = tg.tensor(2.0, requires_grad=True)
    assert tg.asarray([[x, 1.0], [0.0, x * x]]).sum().backward()[x].item() == 5


def test_dlpack_goes_both_ways_on_the_cpu():
    x = tg.asarray(GRID).T
    assert (np.from_dlpack(x) == GRID.T).all() and (torch.from_dlpack(x).numpy() == GRID.T).all()
    for source in torch.asarray(GRID).T, GRID.T, array_api_strict.asarray(GRID.T), x:
        assert tg.from_dlpack(source).tolist() == GRID.T.tolist()


def test_dlpack_leaves_a_gpu_only_when_asked_to(gpu):
    with pytest.raises(BufferError, match="CPU"):
        np.from_dlpack(tg.ones(1))
    assert np.from_dlpack(tg.ones(1), device="cpu").tolist() == [1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_of_a_run_goes_on_as_the_run_does(duplicate, device):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.GELU(), nn.Linear(3, 3))
    model[3].weight = model[0].weight
    model[3].bias.requires_grad = False
    optimizer = optim.Adam(model, lr=0.1)
    run = model, optimizer, optim.lr_scheduler.StepLR(optimizer, 2), tg.Generator(1)

    def train(model, optimizer, schedule, generator):
        for _ in range(3):
            optimizer.step(model(tg.randn(4, 3, generator=generator)).sin().sum().backward())
            schedule.step()
        return [value.tolist() for value in model.state_dict().values()]

    train(*run)
    twin = duplicate(run)
    assert twin[0][3].weight is twin[0][0].weight is not model[0].weight and twin[0][0].weight.device is device
    assert train(*twin) == train(*run)
    half = duplicate(tg.tensor([1.5], requires_grad=True).bfloat16())
    assert half.dtype is tg.bfloat16 and half.requires_grad and half.item() == 1.5


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return {"x": np.float32([index]), "y": (tg.tensor([float(index)]) ** 2).numpy()}


@pytest.mark.filterwarnings("ignore:.*fork|worker processes")
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_come_from_a_data_loader(workers, device):
    tg.ones(512, 512).matmul(tg.ones(512, 512)).sum().item()
    loader = torch.utils.data.DataLoader(Squares(), batch_size=3, num_workers=workers, timeout=60 * workers)
    batches = [(tg.asarray(batch["x"]), tg.asarray(batch["y"])) for batch in loader]
    assert len(batches) == 2 and all(x.device is device and tg.equal(x * x, y) for x, y in batches)
    with pytest.raises(TypeError, match="not torch.Tensor; convert it with tapegrad.asarray"):
        nn.Linear(1, 1)(next(iter(loader))["x"])


@pytest.mark.parametrize("library", [einops, einops.array_api])
def test_einops(library, device):
    def compute(library, x):
        patches = library.rearrange(x, "(a b) (c d) -> c (d a) b", a=2, d=3)
        packed, shapes = library.pack([patches, library.repeat(patches, "c e b -> c e b 2")], "c e *")
        return library.reduce(library.unpack(packed, shapes, "c e *")[1], "c e b f -> e c", "max")

    values = GRID.astype(np.float32)
    x = tg.asarray(values, requires_grad=True)
    assert_close(compute(library, x), compute(einops, values))
    assert compute(library, x).sum().backward()[x].sum().item() == 12
    assert_close(einops.einsum(x, x, "row inner, column inner -> row column"), values @ values.T)


def test_the_array_api_has_the_standards_names_and_keywords():
    xp = tg.ones(1).__array_namespace__()
    later = {"broadcast_shapes", "isin"}
    lacking = {"int8", "int16", "uint16", "uint32", "uint64"}
    for ours, standard in (xp, array_api_strict), (xp.linalg, array_api_strict.linalg), (xp.fft, array_api_strict.fft):
        names = {name for name in standard.__all__ if "strict" not in name.lower()} - {"Device", "__version__"}
        for name in names - later - lacking:
            member = getattr(ours, name)
            if inspect.isfunction(theirs := getattr(standard, name)):
                parameters = inspect.signature(theirs).parameters.values()
                keywords = {own.name for own in parameters if own.kind in (own.KEYWORD_ONLY, own.POSITIONAL_OR_KEYWORD)}
                assert keywords <= set(inspect.signature(member).parameters), name


EXPRESSIONS = """
    xp.std(x, axis=0, correction=0.5); xp.var(x); xp.cumulative_sum(x, axis=1, include_initial=True)
    xp.roll(x, 1, axis=(0, 1)); xp.concat([x, x], axis=None); xp.take(x, xp.asarray([2, -1]), axis=1)
    xp.sort(x, descending=True); xp.flip(x); xp.max(x); xp.eye(3, 4, k=1); xp.linspace(0, 1, 4, endpoint=False)
    xp.arange(5, 2); xp.meshgrid(x[0, :], x[:, 0])[0]; xp.clip(x); xp.unique_all(xp.round(x)).indices
    xp.nextafter(x, 9.0) - x; xp.hypot(3.0, x); xp.logical_xor(x > 0, True); xp.sign(x); xp.astype(x, xp.int32)
    xp.count_nonzero(x > 0, axis=1, keepdims=True); xp.moveaxis(x[None, ...], 0, -1); xp.nonzero(x > 0)[1]
    xp.linalg.trace(x, offset=1); xp.linalg.svd(x).S; xp.linalg.qr(x.T, mode="complete").Q.shape[1]
    xp.vecdot(x, x, axis=-2); xp.fft.hfft(xp.fft.ihfft(x, norm="ortho")); xp.fft.fftshift(xp.fft.rfftn(x), axes=0)
    x.size; x.mT @ x; xp.where(x > 0, x, 1.0); xp.isdtype(x.dtype, ("bool", "real floating"))
    xp.can_cast(xp.int32, xp.float32); xp.result_type(xp.uint8, xp.int32) == xp.int32
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n    ", "; ").split("; "))
def test_the_array_api_agrees_with_the_standards_own_implementation(expression):
    values = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    x, strict = tg.asarray(values), array_api_strict.asarray(values)
    expected = eval(expression, {"xp": array_api_strict, "x": strict})
    assert_close(eval(expression, {"xp": x.__array_namespace__(), "x": x}), np.asarray(expected))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_draw_values_of_their_own():
    loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=lambda _: tg.rand(1).item(), timeout=60)
    assert len({*loader, *loader}) == 8


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_holds_a_gpus_tensors_is_an_error_and_no_stall(gpu):
    loader = torch.utils.data.DataLoader(tg.ones(4, 2), num_workers=1, collate_fn=tg.stack, timeout=60)
    with pytest.raises(tg.Fault, match="keep its data on the CPU"):
        list(loader)

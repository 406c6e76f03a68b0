"""Optimizers, schedules and checkpoints, against PyTorch's and Rust's."""

import copy
import pickle

import pytest
import tapegrad as tg
import torch
from conftest import ROOT
from support import assert_close
from tapegrad import nn, optim

START = torch.linspace(-1, 1, 6).reshape(2, 3)


def trained(library, make, steps=8):
    """The first of two weights, after some steps of the optimizer and any schedule that `make` gives."""
    a, b = (library.nn.Parameter(library.asarray(own.clone())) for own in (START, START.cos()))
    names = vars(library.optim) | vars(library.optim.lr_scheduler) | {"a": a, "b": b, "params": [a, b]}
    optimizer = names["optimizer"] = eval(make[0], names)
    schedule = eval(make[1], names) if make[1:] else None
    for _ in range(steps):
        loss = (a * b - 0.3).square().sum() + a.sin().sum()
        if library is torch:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        else:
            optimizer.step(loss.backward())
        if schedule:
            schedule.step(*[1.0] * ("Plateau" in make[1]))
    return a


@pytest.mark.parametrize(
    "optimizer",
    [
        "SGD(params, 0.1, 0.9, weight_decay=0.1, nesterov=True)",
        "Adam(params, 0.1, (0.8, 0.9), 1e-3, 0.1)",
        "AdamW(params, 0.1)",
        "AdamW([{'params': [b]}, {'params': a, 'lr': 0.02, 'weight_decay': 0.5}], 0.1)",
        "RAdam(params, 0.1, weight_decay=0.1, decoupled_weight_decay=True)",
        "NAdam(params)",
        "Adagrad(params, 0.1, 0.1, 0.1, 0.1)",
        "Adafactor(params)",
        "RMSprop(params, 0.01, 0.9, momentum=0.5, centered=True)",
    ],
)
def test_an_optimizer_follows_pytorchs(optimizer, device):
    assert_close(trained(tg, [optimizer]), trained(torch, [optimizer]))


def test_lion_and_muon_take_their_first_steps():
    assert_close((trained(tg, ["Lion(params, 0.1)"], 1) - tg.asarray(START)).abs(), torch.full((2, 3), 0.1))
    # PyTorch iterates in bfloat16.
    found, expected = (trained(library, ["Muon(params, 0.1)"], 1) - library.asarray(START) for library in (tg, torch))
    assert (found - tg.asarray(expected)).norm() < 0.05 * found.norm()


@pytest.mark.parametrize(
    "schedule",
    [
        "StepLR(optimizer, 3, 0.5)",
        "ExponentialLR(optimizer, 0.8)",
        "MultiStepLR(optimizer, [5, 2], 0.5)",
        "PolynomialLR(optimizer, 6, 2)",
        "CosineAnnealingLR(optimizer, 8, 0.01)",
        "CosineAnnealingWarmRestarts(optimizer, 2, 2, 0.01)",
        "LinearLR(optimizer, 0.1, total_iters=4)",
        "LambdaLR(optimizer, lambda step: 1 / (1 + step))",
        "OneCycleLR(optimizer, 0.2, 10)",
        "ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=1)",
    ],
)
def test_a_schedule_follows_pytorchs(schedule):
    make = ["Adam(params, 0.1)", schedule]
    assert_close(trained(tg, make), trained(torch, make))


def test_a_warm_up_comes_first():
    schedule = optim.lr_scheduler.CosineAnnealingLR(optim.SGD(nn.Linear(1, 1), lr=1), 8, warmup_steps=4)
    rates = [schedule.lr_at(step) for step in range(9)]
    assert rates[0] < rates[1] < rates[2] < rates[4] == 1 and rates[6:9:2] == pytest.approx([0.5, 0])


def test_lbfgs_finds_the_minimum_of_rosenbrocks_function(device):
    point = nn.Parameter(tg.tensor([-1.2, 1.0]))
    progress = optim.LBFGS([point], max_iter=100).step(
        lambda: 100 * (point[1] - point[0] ** 2) ** 2 + (1 - point[0]) ** 2
    )
    assert progress.loss < 1e-8
    assert_close(point, [1.0, 1.0], 1e-3)


def test_clipping_scales_the_gradients_in_place():
    weight = nn.Parameter(tg.zeros(2))
    gradients = tg.Gradients({weight: tg.tensor([3.0, 4.0])})
    assert nn.utils.clip_grad_norm_([weight], gradients, 1.0).item() == 5
    assert_close(gradients[weight], [0.6, 0.8])


def test_a_loss_scaler_skips_an_overflow(device):
    model, scaler = nn.Linear(2, 1, bias=False), optim.LossScaler(init_scale=2.0**16)
    optimizer, start = optim.SGD(model, lr=1), model.weight.detach()
    for _ in range(2):
        with tg.precision("mixed"):
            loss = model(tg.ones(1, 2)).float().sum()
        optimizer.step(scaler.backward(loss))
    assert (scaler.skipped_steps.item(), scaler.scale.item()) == (1, 2**15)
    assert_close(model.weight, start - 1)


def test_an_average_follows_the_weights(device):
    model = nn.Linear(1, 1, bias=False)
    average = optim.WeightAverage(model, decay=0.75)
    for value in 4, 8:
        nn.init.constant_(model.weight, value)
        average.update()
    assert average.module(tg.ones(1)).item() == 5 and model.weight.item() == 8


def new_run():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
    optimizer = optim.AdamW(model, lr=0.1)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
    helpers = {"schedule": schedule, "average": optim.WeightAverage(model), "scaler": optim.LossScaler()}
    return {
        "model": model,
        "optimizer": optimizer,
        "helpers": helpers,
        "rng": tg.default_generator,
        "step": 0,
        "sum": tg.zeros(()),
    }


def advance(run, steps):
    for _ in range(steps):
        loss = run["model"](tg.randn(5, 3)).sin().sum()
        run["optimizer"].step(run["helpers"]["scaler"].backward(loss))
        run["helpers"]["schedule"].step()
        run["helpers"]["average"].update()
        run["step"], run["sum"] = run["step"] + 1, run["sum"] + loss.detach()
    return run["step"], run["sum"].item(), run["helpers"]["average"].module[0].weight.tolist()


def test_a_resumed_run_has_the_same_bits(tmp_path, device):
    run = new_run()
    advance(run, 3)
    tg.save_checkpoint(run, tmp_path / "run")
    expected = advance(run, 3)
    assert advance(tg.load_checkpoint(new_run(), tmp_path / "run"), 3) == expected
    assert tg.load_checkpoint({"step": 0}, tmp_path / "run", strict=False) == {"step": 3}
    other = new_run() | {"model": nn.Linear(3, 5)}
    with pytest.raises(ValueError, match="does not fit"):
        tg.load_checkpoint(other, tmp_path / "run")
    assert other["helpers"]["schedule"].last_epoch == 0


def test_a_checkpoint_that_rust_wrote_opens_whole(tmp_path):
    path = ROOT / "tests/fixtures/checkpoint-format-1.safetensors"
    model = nn.Sequential(nn.Embedding(11, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4))
    optimizer, average = optim.AdamW(model), optim.WeightAverage(model, 0.9)
    # Rust's dropout holds a generator, which Python's does not.
    run = {"model": {"": model, "rng#0": tg.Generator()}, "optimizer": optimizer, "average": average, "loss_scale": 0.0}
    run |= {"schedule": optim.lr_scheduler.StepLR(optimizer, 9), "rng": tg.Generator()}
    loaded, saved = tg.load_checkpoint(run, path, strict=False), tg.load(path)
    assert (loaded["loss_scale"], loaded["schedule"].last_epoch) == (81, 4)
    tg.save_checkpoint(loaded, again := tmp_path / "again")
    for name, value in tg.load(again).items():
        # This schedule has set a rate of its own.
        assert tg.equal(value, saved[name]) or name == "optimizer.lr", name
    assert saved.keys() - tg.load(again).keys() == {"data.batches", "step"}


def test_a_copy_of_a_whole_run_goes_on_alike():
    run = new_run() | {"rng": None}
    run["model"].optimizer = run["optimizer"]
    advance(run, 2)
    twins = copy.deepcopy(run), pickle.loads(pickle.dumps(run))
    results = []
    for own in run, *twins:
        tg.manual_seed(1)
        results.append(advance(own, 2))
    assert results[0] == results[1] == results[2]


def test_groups_keep_their_ratios_under_a_schedule():
    a, b = nn.Parameter(tg.zeros(())), nn.Parameter(tg.zeros(()))
    optimizer = optim.SGD([{"params": [a], "lr": 0.5}, {"params": [b], "lr": 2}])
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    schedule.step()
    optimizer.step((-a - b).backward())
    assert schedule.get_last_lr() == [a.item(), b.item()] == [0.25, 1]
    with pytest.raises(ValueError, match="groups of unequal rates"):
        optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)


def test_a_schedule_starts_from_the_optimizers_first_rate():
    optimizer, schedules = optim.SGD(nn.Linear(1, 1), lr=1), optim.lr_scheduler
    schedules.LinearLR(optimizer, 0.01)
    optimizer.load_state_dict(optimizer.state_dict())
    schedules.StepLR(optimizer, 1, 0.5).step()
    assert optimizer.lr == 0.5
    plateau = schedules.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    optimizer.lr = 4
    assert [plateau.step(1) or optimizer.lr for _ in range(2)] == [4, 2]

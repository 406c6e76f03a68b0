"""Modules, layers and losses, against PyTorch's."""

import copy
import math

import pytest
import tapegrad as tg
import torch
from support import assert_close
from tapegrad import nn
from torch.utils._pytree import tree_leaves, tree_map


def floats(*shape):
    return torch.randn(shape)


def ids(*shape):
    return torch.randint(5, shape)


def padding():
    return torch.arange(4) >= torch.tensor([[4], [2]])


def later(size):
    return torch.ones(size, size).triu(1).bool()


def signs():
    return torch.tensor([1.0, -1.0, 1.0])


# Each module's expression, and one for its arguments.
MODULES = {
    "Linear(3, 4)": "floats(2, 5, 3)",
    "Bilinear(3, 4, 2)": "floats(5, 3), floats(5, 4)",
    "Embedding(5, 3, padding_idx=-1)": "ids(2, 9)",
    "EmbeddingBag(5, 3, mode='sum')": "ids(6), torch.tensor([0, 2])",
    "Conv1d(2, 4, 3, padding='same', padding_mode='reflect')": "floats(2, 2, 6)",
    "Conv2d(4, 6, (3, 2), 2, 1, groups=2, bias=False)": "floats(2, 4, 5, 5)",
    "Conv3d(1, 2, 2, dilation=2)": "floats(1, 4, 4, 4)",
    "ConvTranspose2d(4, 2, 3, 2, 1, 1, 2)": "floats(1, 4, 3, 3)",
    "Sequential(nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True))": "floats(2, 2, 9, 9)",
    "Sequential(nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d((4, None)), nn.Flatten())": "floats(2, 2, 3, 3)",
    "Sequential(nn.PReLU(3), nn.ELU(2), nn.GELU('tanh'), nn.SiLU())": "floats(2, 3)",
    "Sequential(nn.LeakyReLU(0.2), nn.Softplus(2), nn.LogSoftmax(1))": "floats(2, 3)",
    "LayerNorm([2, 3])": "floats(4, 2, 3)",
    "RMSNorm(3)": "floats(4, 3)",
    "GroupNorm(2, 4)": "floats(3, 4, 2)",
    "BatchNorm1d(3, momentum=None)": "floats(6, 3)",
    "BatchNorm2d(3)": "floats(2, 3, 2, 2)",
    "BatchNorm2d(3, affine=False, track_running_stats=False)": "floats(2, 3, 2, 2)",
    "InstanceNorm2d(3, affine=True)": "floats(3, 2, 4)",
    "LSTM(3, 4, 2, bidirectional=True, batch_first=True)": "floats(2, 5, 3), (floats(4, 2, 4), floats(4, 2, 4))",
    "GRU(3, 4, bias=False)": "floats(5, 2, 3)",
    "LSTMCell(3, 4)": "floats(2, 3), (floats(2, 4), floats(2, 4))",
    "GRUCell(3, 4)": "floats(3)",
    "RNNCell(3, 4, nonlinearity='relu')": "floats(2, 3), floats(2, 4)",
    "MultiheadAttention(8, 2, kdim=3, vdim=5)": "floats(3, 2, 8), floats(4, 2, 3), floats(4, 2, 5), padding()",
    "MultiheadAttention(8, 2, batch_first=True)": "*[floats(2, 4, 8)] * 3, floats(2, 4), True, floats(4, 4, 4), False",
    "TransformerEncoderLayer(8, 2, 6, 0, 'gelu', norm_first=True)": "floats(4, 2, 8), later(4), padding()",
    "Transformer(8, 2, 1, 2, 6, 0.0)": "floats(4, 2, 8), floats(3, 2, 8), None, later(3), None, None, None, padding()",
    "AdaptiveLogSoftmaxWithLoss(8, 5, [2, 4], 2.0)": "floats(5, 8), torch.arange(5)",
    "utils.weight_norm(nn.Conv1d(2, 3, 2))": "floats(2, 2, 4)",
    "utils.spectral_norm(nn.Linear(3, 4))": "floats(2, 3)",
    "CrossEntropyLoss(lib.arange(5.0), ignore_index=1, label_smoothing=0.1)": "floats(6, 5), ids(6)",
    "NLLLoss(reduction='none')": "floats(6, 5), ids(6)",
    "BCEWithLogitsLoss(pos_weight=lib.arange(3.0))": "floats(2, 3), floats(2, 3).sigmoid()",
    "BCELoss()": "floats(3).sigmoid(), floats(3).sigmoid()",
    "MSELoss(reduction='sum')": "floats(3), floats(3)",
    "L1Loss()": "floats(3), floats(3)",
    "SmoothL1Loss(beta=2)": "floats(9), floats(9)",
    "HuberLoss(delta=0.5)": "floats(9), floats(9)",
    "KLDivLoss(reduction='batchmean', log_target=True)": "floats(2, 3), floats(2, 3)",
    "GaussianNLLLoss(full=True)": "floats(3), floats(3), floats(3).exp()",
    "PoissonNLLLoss(False)": "floats(3).exp(), floats(3).exp()",
    "MarginRankingLoss(2)": "floats(3), floats(3), signs()",
    "CosineEmbeddingLoss(-0.9)": "floats(3, 2), floats(3, 2), signs().long()",
    "TripletMarginLoss(3, swap=True)": "floats(3, 2), floats(3, 2), floats(3, 2)",
    "CTCLoss(4)": "floats(6, 2, 5).log_softmax(2), torch.tensor([[0, 1], [2, 2]]), [6, 5], [2, 2]",
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:enable_nested_tensor")
@pytest.mark.parametrize("expression", MODULES)
def test_a_module_agrees_with_pytorchs(expression, device):
    torch.manual_seed(0)
    theirs, ours = (eval(f"nn.{expression}", {"nn": library.nn, "lib": library}) for library in (torch, tg))
    for parameter in theirs.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    arguments = eval(f"[{MODULES[expression]}]")
    converted = {id(own): tg.asarray(own) for own in tree_leaves(arguments) if torch.is_tensor(own)}
    for is_training in True, True, False:
        expected = tree_leaves(theirs.train(is_training)(*arguments))
        found = tree_leaves(ours.train(is_training)(*tree_map(lambda own: converted.get(id(own), own), arguments)))
        for own, other in zip(found, expected, strict=True):
            assert_close(own, other)
    if parameters := dict(theirs.named_parameters()):
        weights = torch.randn_like(expected[0])
        (expected[0] * weights).sum().backward()
        gradients = (found[0] * tg.asarray(weights)).sum().backward()
        all_found = tg.cat([gradients[ours.get_parameter(name)].flatten() for name in parameters])
        assert_close(all_found, torch.cat([own.grad.flatten() for own in parameters.values()]))
    for name, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[name], value)


def assert_distributed_alike(ours, theirs):
    shares = torch.tensor([0.05, 0.3, 0.5, 0.7, 0.95])
    found, expected = ours.detach().quantile(tg.asarray(shares)).numpy(), theirs.detach().quantile(shares).numpy()
    assert abs(found - expected).max() <= 0.08 * abs(expected).max()


@pytest.mark.parametrize(
    "expression",
    [
        "Linear(99, 80)",
        "ConvTranspose2d(40, 20, 3)",
        "Embedding(90, 90)",
        "GRU(60, 40)",
        "Transformer(64, 2, 1, 1, 99)",
    ],
)
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_parameters_start_as_pytorchs_do(expression):
    torch.manual_seed(0)
    theirs, ours = (eval(f"nn.{expression}", {"nn": library.nn}) for library in (torch, tg))
    for name, parameter in theirs.named_parameters():
        if parameter.ndim > 1 or parameter.std() == 0:
            assert_distributed_alike(ours.get_parameter(name), parameter)


@pytest.mark.parametrize(
    "call",
    "uniform_(x,-1,3) normal_(x,1,2) trunc_normal_(x,0,2,-1,3) xavier_uniform_(x,2) xavier_normal_(x) orthogonal_(x,2) "
    "kaiming_uniform_(x,0.5) kaiming_normal_(x,mode='fan_out',nonlinearity='tanh') constant_(x,3)".split(),
)
def test_an_initialiser_draws_as_pytorchs_does(call):
    torch.manual_seed(0)
    ours, theirs = nn.Parameter(tg.zeros(100, 20, 4)), torch.zeros(100, 20, 4)
    assert eval(f"init.{call}", {"init": nn.init, "x": ours}) is ours
    assert_distributed_alike(ours, eval(f"init.{call}", {"init": torch.nn.init, "x": theirs}))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(tg.ones(2))
        self.blocks = nn.ModuleList(nn.Linear(2, 2) for _ in range(2))
        self.heads = nn.ModuleDict({"same": self.blocks[0], "drop": nn.Dropout(1.0)})
        self.plain = [{"gain": nn.Parameter(tg.ones(()))}, 3]
        self.register_buffer("count", tg.zeros(()))
        self.register_buffer("mask", tg.ones(2), persistent=False)

    def forward(self, x):
        self.count = self.count + 1
        return self.heads.drop(self.blocks[1](self.heads["same"](x * self.scale * self.mask))) * self.plain[0]["gain"]


def test_a_subclass_finds_what_it_holds():
    model = Model()
    blocks = [f"blocks.{place}.{name}" for place in (0, 1) for name in ("weight", "bias")]
    assert [name for name, _ in model.named_parameters()] == ["scale", "plain.0.gain", *blocks]
    assert list(model.state_dict()) == [
        "scale",
        "plain.0.gain",
        "count",
        *blocks,
        "heads.same.weight",
        "heads.same.bias",
    ]
    assert [name for name, _ in model.named_modules()] == ["", "blocks", "blocks.0", "blocks.1", "heads", "heads.drop"]
    assert "(drop): Dropout(p=1.0)" in repr(model) and "heads.same.weight" in model.summary()
    with pytest.raises(TypeError, match="is a parameter"):
        model.scale = tg.ones(2)


def test_modes_buffers_freezing_and_moves(device):
    model = Model().to("cpu").double()
    optimizer, x = tg.optim.SGD(model, lr=1), tg.ones(2)
    assert model.to(device, tg.float32) is model and model.mask.device is device
    assert model(x).tolist() == [0, 0] and model.eval()(x).tolist() != [0, 0] and model.count.item() == 2
    model.blocks.requires_grad_(False)
    before = model.state_dict()
    optimizer.step(model(x).sum().backward())
    changed = {name for name, value in model.state_dict().items() if not tg.equal(value, before[name])}
    assert changed == {"scale", "plain.0.gain", "count"}


def test_a_state_dict_that_does_not_fit_changes_nothing():
    model, other = Model(), Model().state_dict()
    before = model.blocks[1].weight.tolist()
    with pytest.raises(ValueError, match=r"missing_keys: count; unexpected_keys: extra; scale has shape \(3,\)"):
        model.load_state_dict(
            {name: own for name, own in other.items() if name != "count"} | {"scale": tg.ones(3), "extra": 1}
        )
    assert model.blocks[1].weight.tolist() == before
    assert "count" in model.load_state_dict({"blocks.1.weight": other["blocks.1.weight"]}, strict=False).missing_keys
    assert model.blocks[1].weight.tolist() != before


def test_weights_go_through_files(tmp_path, device):
    source = Model()
    torch.save({name: torch.asarray(own.numpy()) for name, own in source.state_dict().items()}, tmp_path / "a.pt")
    source.save_safetensors(tmp_path / "b")
    tg.save(
        {f"old.{name}": own for name, own in source.state_dict().items()} | {"junk": tg.ones(1)}, tmp_path / "c.npz"
    )
    loads = [
        lambda model: model.load_state_dict(tg.load(tmp_path / "a.pt")),
        lambda model: model.load_state_dict(tg.load(tmp_path / "b")),
        lambda model: model.load_safetensors(tmp_path / "a.pt"),
        lambda model: model.load_safetensors(tmp_path / "c.npz", rename=lambda name: name[4:] or None),
    ]
    for load in loads:
        load(model := Model().eval())
        assert tg.equal(model(tg.ones(2)), source.eval()(tg.ones(2)))


def test_hooks_see_and_change_a_call():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    hook = layer.register_forward_hook(lambda module, args, output: output * 10)
    assert layer(1) == copy.deepcopy(layer)(1) == 20
    hook.remove()
    assert layer(1) == 2


def test_lengths_stand_for_packed_sequences(device):
    theirs, ours, x = torch.nn.LSTM(2, 3, bidirectional=True), nn.LSTM(2, 3, bidirectional=True), floats(4, 2, 2)
    ours.load_state_dict(theirs.state_dict())
    packed, (hidden, _) = theirs(torch.nn.utils.rnn.pack_padded_sequence(x, [4, 2]))
    outputs, (found, _) = ours(tg.asarray(x), lengths=[4, 2])
    assert_close(outputs, torch.nn.utils.rnn.pad_packed_sequence(packed)[0])
    assert_close(found, hidden)


def test_decoding_with_a_cache_is_causal_attention(device):
    rope, cache, (q, k, v) = nn.Rope(4), nn.KvCache(), tg.randn(3, 1, 2, 5, 4)
    whole = nn.functional.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True)
    for part in slice(0, 4), slice(4, 5):
        positions = cache.positions(part.stop - part.start)
        mixed = cache.attend(0, rope(q[:, :, part], positions), rope(k[:, :, part], len(cache)), v[:, :, part])
        assert_close(mixed, whole[:, :, part])
    assert_close(rope(tg.tensor([[1.0, 0, 0, 0]]), 1), [[math.cos(1), 0, math.sin(1), 0]])


def test_lora_trains_adapters_alone_and_merges_them(tmp_path, device):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), tg.randn(5, 3)
    base, start = copy.deepcopy(model), model(x)
    nn.lora.attach(model, 2, alpha=4, targets=["0"])
    assert [name for name, own in model.named_parameters() if own.requires_grad] == [
        "0.lora_A.weight",
        "0.lora_B.weight",
    ]
    tg.optim.SGD(model.parameters(), lr=0.5).step(model(x).sum().backward())
    tuned, twin = model(x), copy.deepcopy(model)
    assert (tuned - start).abs().max() > 0.01
    nn.lora.save_peft(model, tmp_path)
    nn.lora.load_peft(base, tmp_path)
    nn.lora.merge(model)
    assert len(list(model.parameters())) == 4 and len(list(twin.parameters())) == 6
    for own in model, base, twin:
        assert_close(own(x), tuned)


def test_a_layer_with_an_adapter_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.utils.weight_norm(nn.Linear(2, 2)))
    nn.lora.attach(model, 1)
    with pytest.raises(ValueError, match="has an adapter"):
        model[0].bias = nn.Parameter(tg.ones(2))
    with pytest.raises(ValueError, match="has an adapter"):
        nn.utils.spectral_norm(model[0])


def test_an_assigned_buffer_is_still_averaged_and_says_that_it_drops_a_gradient():
    model = Model()
    average, old = tg.optim.WeightAverage(model), model.count
    model(tg.ones(2))
    average.update()
    assert (old.item(), model.count.item(), average.module.count.item()) == (0, 1, 1)
    for change in lambda: setattr(model, "mask", model.scale * 2), lambda: model.mask.add_(model.scale):
        with pytest.warns(UserWarning, match="a buffer keeps no history"):
            change()

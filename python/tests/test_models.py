"""Published models, against the answers of their own libraries in tests/fixtures."""

import copy
import json
import pickle
import shutil

import pytest
import tapegrad as tg
from conftest import ROOT
from support import assert_close
from tapegrad import hub, models, nn, optim

FIXTURES = ROOT / "tests/fixtures"


def fixture(kind, name, **options):
    folder = FIXTURES / name
    return kind.from_pretrained(folder, **options), tg.load(folder / "answers.safetensors")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (models.CausalLm, "qwen2"),
        (models.TextClassifier, "bert-texts"),
        (models.TokenClassifier, "bert-tokens"),
        (models.MaskedLm, "bert-words"),
        (models.SentenceEncoder, "bert-sentences"),
    ],
)
def test_a_model_of_text_gives_its_librarys_answers(kind, name, device):
    model, answers = fixture(kind, f"models/{name}")
    batch = {key: answers[key] for key in ("input_ids", "attention_mask", "token_type_ids") if key in answers}
    found, expected = model(**batch), answers["outputs"]
    real = batch["attention_mask"].bool() if found.ndim == 3 else ...
    assert_close(found[real], expected[real])
    assert not model.training and model.device is device
    if hasattr(model, "loss"):
        assert_close(model.loss(**batch, labels=answers["labels"]), answers["loss"])


def test_an_image_model_takes_a_new_head_and_adapters(device):
    model, answers = fixture(models.ImageClassifier, "models/vit")
    assert_close(model(answers["pixel_values"]), answers["outputs"])
    nn.lora.load_peft(model, FIXTURES / "models/vit/peft")
    assert_close(model(answers["pixel_values"]), answers["adapted"])
    model = models.ImageClassifier.from_pretrained(FIXTURES / "models/vit", num_labels=2)
    model.labels = ["cat", "dog"]
    assert model(answers["pixel_values"]).shape == (3, 2) and model.labels == ["cat", "dog"]


def test_images_are_prepared_as_the_folder_says(tmp_path):
    models.ImageClassifier.from_pretrained(FIXTURES / "models/vit").save_pretrained(tmp_path)
    settings = {"size": {"height": 9, "width": 12}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3, "resample": 2}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    prepared = models.ImageClassifier.from_pretrained(tmp_path).preprocess(tg.full((1, 20, 30, 3), 204, dtype=tg.uint8))
    assert_close(prepared, tg.full((1, 3, 9, 12), (0.8 - 0.5) / 0.25))


def test_generation_is_that_of_transformers(device):
    model, answers = fixture(models.CausalLm, "gpt2")
    greedy, steps = answers["greedy"], []
    assert model.generate(greedy[:, :9], max_new_tokens=10, on_step=steps.extend) == greedy.tolist()
    assert steps == greedy[0, 9:].tolist()
    samples = [
        model.generate([[1], [2, 3]], max_new_tokens=8, temperature=2.0, generator=tg.Generator(seed))
        for seed in (0, 0, 1)
    ]
    assert samples[0] == samples[1] != samples[2]
    with tg.no_grad():
        model.forward_cached(greedy[:, :8], cache := nn.KvCache())
        assert model.forward_cached(greedy[:, 8:9], cache)[0, -1].argmax() == greedy[0, 9]


class WithHead(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(23, 1)

    def forward(self, tokens):
        return self.head(self.body(tokens))


def test_a_published_model_trains_inside_a_module_and_is_saved(tmp_path, device):
    body, answers = fixture(models.CausalLm, "gpt2")
    model, tokens = WithHead(body.gradient_checkpointing()).train(), answers["tokens"]
    frozen = copy.deepcopy(model).eval()
    assert body.training and model.get_parameter("body.transformer.wte.weight") is next(body.parameters())
    optim.SGD(model, lr=0.1).step(model(tokens).square().mean().backward())
    assert_close(frozen.body(tokens), answers["logits"])
    tuned = model.eval().body(tokens)
    assert (tuned - answers["logits"]).abs().max() > 0.01
    body.save_pretrained(tmp_path)
    frozen.load_state_dict(pickle.loads(pickle.dumps(model.state_dict())))
    for own in frozen.body, models.CausalLm.from_pretrained(tmp_path):
        assert_close(own(tokens), tuned)


def test_a_model_from_a_config_and_a_bad_one():
    config = {"model_type": "gpt2", "vocab_size": 9, "n_embd": 8, "n_layer": 1, "n_head": 2}
    assert models.CausalLm(config).loss(tg.tensor([[1, 2, 3]])).item() == pytest.approx(2.2, abs=0.2)
    with pytest.raises(ValueError, match="mamba"):
        models.CausalLm(config | {"model_type": "mamba"})


def test_tokenizers_and_chats(tmp_path):
    bert = hub.Tokenizer.from_pretrained(FIXTURES / "tokenizers/bert")
    batch = bert(["the the the", "the"], ["a", "a"])
    assert batch["input_ids"][1, :3].tolist() == bert.encode("the") and batch["attention_mask"].sum(1).tolist() == [
        7,
        5,
    ]
    assert batch["token_type_ids"][0].tolist() == [0] * 5 + [1] * 2
    hub.Tokenizer.from_pretrained(FIXTURES / "tokenizers/chat").save_pretrained(tmp_path)
    shutil.copy(FIXTURES / "tokenizers/templates/chatml.jinja", tmp_path / "chat_template.jinja")
    chat = hub.Tokenizer.from_pretrained(tmp_path)
    assert chat.decode(tg.tensor(chat.encode("héllo", add_special_tokens=False))) == "héllo"
    messages = [{"role": "user", "content": '<b>"é'}, {"role": "assistant", "content": "yes"}]
    text, (tokens, labels) = chat.apply_chat_template(messages, tokenize=False), chat.label_chat(messages)
    assert '<b>"é' in text and chat.decode(chat.apply_chat_template(messages)) == text
    assert chat.decode([label for label in labels if label >= 0]).startswith("yes") and len(tokens) == len(labels)


def test_a_copied_optimizer_trains_the_copy_of_a_published_model():
    model, answers = fixture(models.CausalLm, "gpt2")
    optimizer, twin = copy.deepcopy((optim.SGD(model.parameters(), lr=0.1), model))
    optimizer.step(twin.loss(answers["tokens"]).backward())
    assert twin.loss(answers["tokens"]) < model.loss(answers["tokens"]) - 0.01

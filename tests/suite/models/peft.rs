//! PEFT's folders, both ways.

use serde_json::json;
use tapegrad::models::{CausalLm, PretrainedOptions, TextClassifier};
use tapegrad::nn::{self, Lora};
use tapegrad::{io, optim, prelude::*};
use tempfile::tempdir;

use super::families::Model;
use super::*;
use crate::support::*;

fn trained_names(model: &impl Module) -> Vec<String> {
    model
        .named_parameters()
        .into_iter()
        .filter(|(_, param)| !param.is_frozen())
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn pefts_adapters_give_its_outputs_and_are_saved_under_its_names() {
    for kind in ["qwen3", "distilbert-texts", "vit"] {
        let (rng, out, known) = (&cpu_rng(), tempdir().unwrap(), answers(kind, &Device::cpu()));
        let adapted = |peft: &Path| {
            let model = Model::load(kind, &folder(kind), rng).unwrap();
            Lora::load_peft(&model, peft, rng).unwrap();
            model.assert_gives(&known, "adapted", kind);
            model
        };
        Lora::save_peft(&adapted(&folder(kind).join("peft")), out.path()).unwrap();
        adapted(out.path());
        let [ours, theirs] = [out.path(), &folder(kind).join("peft")].map(|peft| {
            let names =
                io::load(peft.join("adapter_model.safetensors"), rng.device()).unwrap().into_keys();
            (Vec::from_iter(names), json_at(peft.join("adapter_config.json"))["task_type"].clone())
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_new_head_trains_beside_adapters_and_travels_with_them() {
    let (rng, out, known) =
        (&cpu_rng(), tempdir().unwrap(), answers("bert-tokens", &Device::cpu()));
    let [model, other] =
        [(); 2].map(|()| TextClassifier::with_new_head(folder("bert-tokens"), 4, rng).unwrap());
    Lora::new(2)
        .targets(|path| path.ends_with("0.output.dense") || path == "classifier")
        .attach(&model, rng);
    let adapter =
        ["A", "B"].map(|part| format!("bert.encoder.layer.0.output.dense.lora_{part}.weight"));
    let head = [
        "bert.pooler.dense.weight",
        "bert.pooler.dense.bias",
        "classifier.weight",
        "classifier.bias",
    ];
    assert_eq!(trained_names(&model), [&adapter[..], &head.map(String::from)].concat());

    optim::AdamW::new(&model, 0.1)
        .step(&model.forward(&batch_of(&known)).square().sum(..).backward());
    Lora::save_peft(&model, out.path()).unwrap();
    Lora::load_peft(&other, out.path(), rng).unwrap();
    assert_eq!(
        (all_values(&other), trained_names(&other)),
        (all_values(&model), trained_names(&model))
    );
    assert_eq!(
        json_at(out.path().join("adapter_config.json"))["modules_to_save"],
        json!(["bert.pooler.dense", "classifier"])
    );
    refuses("already has an adapter", || Lora::load_peft(&other, out.path(), rng));
    assert_fails(TextClassifier::from_pretrained(out.path(), rng), "Lora::load_peft");
}

#[test]
fn any_module_saves_its_adapters_and_what_else_it_trains() {
    let (rng, out) = (&cpu_rng(), tempdir().unwrap());
    let new = || {
        (
            nn::SwiGlu::new(4, 6, &cpu_rng()),
            nn::LayerNorm::new(4, rng.device()),
            Param::new(Tensor::ones([], rng.device())),
        )
    };
    let (model, other) = (new(), new());
    refuses("has no adapters", || Lora::save_peft(&model, out.path()));
    Lora::new(1).targets(|path| path == "0.up").attach(&model, rng);
    Lora::new(3).alpha(0.5).targets(|path| path == "0.down").attach(&model, rng);
    model.1.unfreeze();
    model
        .parameters()
        .iter()
        .filter(|own| !own.is_frozen())
        .for_each(|own| own.set(Tensor::randn(own.shape(), rng)));
    Lora::save_peft(&model, out.path()).unwrap();
    Lora::load_peft(&other, out.path(), rng).unwrap();
    let x = Tensor::randn([2, 4], rng);
    assert_eq!(
        read(&other.1.forward(&other.0.forward(&x))),
        read(&model.1.forward(&model.0.forward(&x)))
    );
    // What was loaded is saved again, even once it is frozen.
    let (again, weights) = (tempdir().unwrap(), "adapter_model.safetensors");
    other.freeze();
    Lora::save_peft(&other, again.path()).unwrap();
    assert!(
        std::fs::read(again.path().join(weights)).unwrap()
            == std::fs::read(out.path().join(weights)).unwrap()
    );
    model.2.unfreeze();
    assert_fails(Lora::save_peft(&model, out.path()), "PEFT cannot hold \"2\"");
}

#[test]
fn adapters_that_would_give_other_results_are_refused_and_change_nothing() {
    let refused = |kind: &str, peft: &Path, cause: &str| {
        let model = Model::load(kind, &folder(kind), &cpu_rng()).unwrap();
        let before = (all_values(&model), trained_names(&model));
        assert_fails(Lora::load_peft(&model, peft, &cpu_rng()), cause);
        assert!((all_values(&model), trained_names(&model)) == before);
    };
    for (name, value) in [
        ("peft_type", json!("IA3")),
        ("use_dora", json!(true)),
        ("init_lora_weights", json!("pissa")),
        ("layer_replication", json!([[0, 2], [1, 2]])),
        ("alpha_pattern", json!({"layers.[01].*": 4})),
        ("a_later_invention", json!({"size": 3})),
        ("lora_dropout", json!(2)),
        ("lora_alpha", json!("8")),
    ] {
        let copy = changed("qwen3", &json!({}));
        change(copy.path().join("peft/adapter_config.json"), &json!({name: value}));
        refused("qwen3", &copy.path().join("peft"), name);
    }
    refused("qwen2", &folder("qwen3").join("peft"), "misshapen");
    refused("bert-texts", &folder("distilbert-texts").join("peft"), "unused: distilbert.");
    refused("qwen3", &folder("qwen3"), "it has no adapter_model.safetensors; it holds answers");

    let copy = changed("qwen3", &json!({}));
    let head = [("base_model.model.lm_head.weight", Tensor::ones([23, 8], &Device::cpu()))];
    io::save(copy.path().join("peft/adapter_model.safetensors"), head).unwrap();
    refused("qwen2", &copy.path().join("peft"), "to which that is tied");
    let untied = CausalLm::from_pretrained_with(
        folder("qwen2"),
        &PretrainedOptions::new().untied(),
        &cpu_rng(),
    )
    .unwrap();
    let known = answers("qwen2", &Device::cpu());
    assert_close(
        &untied.forward(&known["input_ids"]).select(0, 0),
        &known["outputs"].select(0, 0),
        2e-5,
        "untied",
    );
    Lora::load_peft(&untied, copy.path().join("peft"), &cpu_rng()).unwrap();

    let (copy, peft) = (changed("distilbert-texts", &json!({})), "peft/adapter_model.safetensors");
    refused("distilbert-tokens", &copy.path().join("peft"), "task_type is \"SEQ_CLS\"");
    let mut weights = io::load(copy.path().join(peft), &Device::cpu()).unwrap();
    weights.retain(|name, _| !name.contains("pre_classifier"));
    io::save(copy.path().join(peft), weights).unwrap();
    refused("distilbert-texts", &copy.path().join("peft"), "missing: pre_classifier.bias");
}

#[test]
fn a_folder_that_mixes_two_models_files_gets_a_warning() {
    let (rng, copy) = (&cpu_rng(), changed("qwen3", &json!({})));
    let load = |folder: &Path| CausalLm::from_pretrained(folder, rng).unwrap();
    change(copy.path().join("generation_config.json"), &json!({}));
    let model = load(&folder("qwen2"));
    assert_warns("generation_config.json is left from another model", || {
        model.save_pretrained(copy.path())
    });
    assert_quiet(|| model.save_pretrained(copy.path()));
    Lora::new(1).attach(&model, rng);
    assert_warns("also holds a model", || Lora::save_peft(&model, copy.path()));
    assert_warns("transformers will add to these weights", || model.save_pretrained(copy.path()));
    assert_warns("which Lora::load_peft adds", || load(copy.path()));
}

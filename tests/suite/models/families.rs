//! What holds of every family: its outputs, its gradients, its saved files and its refusals.

use std::path::Path;

use serde_json::json;
use tapegrad::models::{
    CausalLm, ImageClassifier, MaskedLm, PretrainedOptions, SentenceEncoder, TextClassifier,
    TokenBatch, TokenClassifier,
};
use tapegrad::{io, nn, prelude::*};
use tempfile::tempdir;

use super::*;
use crate::support::*;

pub const DECODERS: [&str; 4] = ["mistral", "qwen2", "qwen3", "gemma3"];
const ENCODERS: [&str; 10] = [
    "bert-texts",
    "bert-tokens",
    "bert-words",
    "bert-sentences",
    "roberta-texts",
    "roberta-tokens",
    "roberta-words",
    "distilbert-texts",
    "distilbert-tokens",
    "distilbert-words",
];
const VISION: [&str; 6] =
    ["vit", "resnet-basic", "resnet-bottleneck", "timm-vit", "timm-resnet", "timm-resnext"];

#[derive(Module)]
pub enum Model {
    Decoder(CausalLm),
    Texts(TextClassifier),
    Tokens(TokenClassifier),
    Words(MaskedLm),
    Sentences(SentenceEncoder),
    Images(ImageClassifier),
}

macro_rules! of_each {
    ($model:expr, $own:ident => $body:expr) => {
        match $model {
            Model::Decoder($own) => $body,
            Model::Texts($own) => $body,
            Model::Tokens($own) => $body,
            Model::Words($own) => $body,
            Model::Sentences($own) => $body,
            Model::Images($own) => $body,
        }
    };
}

macro_rules! build {
    ($kind:expr, $($call:tt)*) => {
        match $kind.rsplit('-').next() {
            _ if VISION.contains(&$kind) => Model::Images(ImageClassifier::$($call)*),
            Some("texts") => Model::Texts(TextClassifier::$($call)*),
            Some("tokens") => Model::Tokens(TokenClassifier::$($call)*),
            Some("words") => Model::Words(MaskedLm::$($call)*),
            Some("sentences") => Model::Sentences(SentenceEncoder::$($call)*),
            _ => Model::Decoder(CausalLm::$($call)*),
        }
    };
}

impl Model {
    pub fn load(kind: &str, folder: &Path, rng: &Generator) -> tapegrad::Result<Self> {
        Ok(build!(kind, from_pretrained(folder, rng)?))
    }

    /// Zeroes a decoder's outputs at padding, where they depend on how attention is computed.
    fn without_padding(&self, outputs: &Tensor, known: &Tensors) -> Tensor {
        match self {
            Self::Decoder(_) => outputs * known["attention_mask"].unsqueeze(2),
            _ => outputs.clone(),
        }
    }

    pub fn outputs(&self, known: &Tensors) -> Tensor {
        match self {
            Self::Decoder(model) => {
                self.without_padding(&model.forward_with(&batch_of(known)), known)
            }
            Self::Texts(model) => model.forward(&batch_of(known)),
            Self::Tokens(model) => model.forward(&batch_of(known)),
            Self::Words(model) => model.forward(&batch_of(known)),
            Self::Sentences(model) => model.forward(&batch_of(known)),
            Self::Images(model) => model.forward(&known["pixel_values"]),
        }
    }

    #[track_caller]
    pub fn assert_gives(&self, known: &Tensors, answer: &str, context: &str) {
        let expected = self.without_padding(&known[answer], known);
        assert_close(&self.outputs(known), &expected, 2e-5, context);
    }

    pub fn loss(&self, known: &Tensors) -> Tensor {
        match self {
            Self::Decoder(model) => model.loss_with(&batch_of(known), &known["labels"]),
            Self::Tokens(model) => model.loss(&batch_of(known), &known["labels"]),
            Self::Words(model) => model.loss(&batch_of(known), &known["labels"]),
            _ => nn::cross_entropy(&self.outputs(known), &known["labels"]),
        }
    }

    pub fn save(&self, folder: &Path) {
        of_each!(self, model => model.save_pretrained(folder).unwrap());
    }
}

fn all_kinds() -> impl Iterator<Item = &'static str> {
    DECODERS.into_iter().chain(ENCODERS).chain(VISION)
}

fn assert_outputs_and_gradients(kinds: &[&str]) {
    for (device, &kind) in
        both().iter().flat_map(|device| kinds.iter().map(move |kind| (device, kind)))
    {
        let (model, known) = (
            Model::load(kind, &folder(kind), &Generator::new(0, device)).unwrap(),
            answers(kind, device),
        );
        model.assert_gives(&known, "outputs", kind);
        if kind.contains("resn") {
            model.train();
        }
        let loss = model.loss(&known);
        assert_close(&loss, &known["loss"], 1e-5, kind);
        // All at once, since the gradient of a key's bias is only rounding errors.
        let (gradients, named) = (loss.backward(), model.named_parameters());
        let ours = named.iter().map(|(_, param)| {
            gradients.get(param).map_or(param.value().zeros_like(), Tensor::clone)
        });
        let theirs = named.iter().flat_map(|(name, _)| doubles(&known[&format!("grad/{name}")]));
        assert_near(
            &Vec::from_iter(ours.flat_map(|own| doubles(&own))),
            &Vec::from_iter(theirs),
            5e-5,
            kind,
        );
    }
}

#[test]
fn decoders_have_the_logits_and_gradients_of_transformers() {
    assert_outputs_and_gradients(&DECODERS);
}

#[test]
fn encoders_have_the_outputs_and_gradients_of_transformers() {
    assert_outputs_and_gradients(&ENCODERS);
}

#[test]
fn image_models_have_the_logits_and_gradients_of_transformers_and_timm() {
    assert_outputs_and_gradients(&VISION);
}

#[test]
fn a_saved_model_has_the_tensors_and_the_class_that_its_own_library_wrote() {
    for kind in all_kinds() {
        let (rng, out) = (&cpu_rng(), tempdir().unwrap());
        Model::load(kind, &folder(kind), rng).unwrap().save(out.path());
        let [ours, theirs] = [out.path(), &folder(kind)].map(|folder| {
            let weights = io::load(folder, rng.device())
                .unwrap()
                .into_iter()
                .map(|(name, x)| (name, doubles(&x)));
            (Vec::from_iter(weights), json_at(folder.join("config.json"))["architectures"].clone())
        });
        assert!(ours == theirs, "{kind}");
        Model::load(kind, out.path(), rng).unwrap().assert_gives(
            &answers(kind, rng.device()),
            "outputs",
            kind,
        );
    }
}

#[test]
fn checkpointing_changes_no_bit_even_under_dropout() {
    for kind in ["gpt2", "qwen3", "bert-texts", "roberta-words", "vit", "timm-resnet"] {
        let known = answers(if kind == "gpt2" { "qwen3" } else { kind }, &Device::cpu());
        let gradients = |is_on: bool| -> tapegrad::Result<_> {
            let model = build!(
                kind,
                from_pretrained(folder(kind), &cpu_rng())?.gradient_checkpointing(is_on)
            );
            model.train();
            let gradients = model.loss(&known).backward();
            Ok(Vec::from_iter(model.parameters().iter().flat_map(|param| read(&gradients[param]))))
        };
        assert!(gradients(true).unwrap() == gradients(false).unwrap(), "{kind}");
    }
}

#[test]
fn a_new_model_of_each_family_learns_in_mixed_precision() -> tapegrad::Result<()> {
    for kind in all_kinds() {
        let (rng, config) = (&cpu_rng(), json_at(folder(kind).join("config.json")).to_string());
        let (model, known) =
            (build!(kind, from_config(&config, rng)?), answers(kind, rng.device()));
        let mut optimizer = tapegrad::optim::AdamW::new(&model, 3e-2);
        let losses = [(); 12].map(|()| {
            let loss = with_precision(Precision::MixedBf16, || model.loss(&known));
            optimizer.step(&loss.backward());
            doubles(&loss)[0]
        });
        assert!(losses[11] < 0.9 * losses[0], "{kind}: {losses:?}");
    }
    Ok(())
}

#[test]
fn each_family_in_bf16_errs_about_as_much_as_in_its_own_library() -> tapegrad::Result<()> {
    let options = PretrainedOptions::new().dtype(DType::BF16);
    // Lavapipe would compile for minutes.
    for device in both().iter().filter(|device| !is_software(device)) {
        for kind in all_kinds() {
            let (rng, known) = (&Generator::new(0, device), answers(kind, device));
            let model = build!(kind, from_pretrained_with(folder(kind), &options, rng)?);
            let error = |outputs: &Tensor| {
                let errors = outputs.to_dtype(DType::F32) - &known["outputs"];
                doubles(&model.without_padding(&errors, &known).square().sum(..).sqrt())[0]
            };
            // They round at other places, and some families have only nine outputs to average over.
            let (ours, theirs) = (error(&model.outputs(&known)), error(&known["in_bf16"]));
            assert!(ours < 2.0 * theirs, "{kind} on {device}: {ours} against {theirs}");
            let gradients = model.loss(&known).backward();
            assert_eq!(gradients[&model.parameters()[0]].dtype(), DType::BF16);
        }
    }
    Ok(())
}

#[test]
fn packed_texts_and_padding_on_the_left_do_not_see_what_comes_before() {
    for kind in DECODERS.into_iter().chain(["gpt2"]) {
        let (rng, known) =
            (&cpu_rng(), answers(if kind == "gpt2" { "mistral" } else { kind }, &Device::cpu()));
        let (model, tokens) = (
            CausalLm::from_pretrained(folder(kind), rng).unwrap(),
            known["input_ids"].narrow(0, 0, 1),
        );
        let packed = TokenBatch::new(&tokens).position_ids(&known["position_ids"]);
        if kind != "gpt2" {
            assert_close(&model.forward_with(&packed), &known["packed"], 2e-5, kind);
        }
        let texts = tokens.split_with_sizes([6, 2, 3], 1);
        let total = Tensor::stack(
            &Vec::from_iter(texts.iter().map(|text| model.loss(text) * (text.numel() - 1))),
            0,
        )
        .sum(..);
        assert_close(&model.loss_with(&packed, &tokens), &(total / 8), 1e-5, kind);

        let places = Tensor::arange(-8, 3, 1, rng.device()).unsqueeze(0);
        let padded = TokenBatch::new(&tokens)
            .attention_mask(&places.ge(0))
            .position_ids(&places.clamp_min(0));
        assert_close(&model.loss_with(&padded, &tokens), &model.loss(&texts[2]), 1e-5, kind);
    }
}

#[test]
fn older_spellings_of_settings_and_names_give_the_same_model() {
    let rope = json!({"rope_type": "linear", "factor": 8.0});
    let gemma = json!({
        "rope_parameters": null, "layer_types": null, "sliding_window_pattern": 2, "rope_theta": 500,
        "rope_local_base_freq": 10, "rope_scaling": rope,
    });
    type Rename = fn(&str) -> String;
    let cases: [(_, _, Rename); 5] = [
        ("gemma3", gemma, str::to_owned),
        ("qwen2", json!({"layer_types": null}), str::to_owned),
        ("bert-words", json!({}), |name| {
            name.replace("LayerNorm.weight", "LayerNorm.gamma")
                .replace("LayerNorm.bias", "LayerNorm.beta")
        }),
        ("roberta-words", json!({}), |name| {
            name.replace("lm_head.bias", "lm_head.decoder.bias").replace("roberta.", "")
        }),
        ("bert-sentences", json!({}), |name| format!("bert.{name}")),
    ];
    for (kind, changes, rename) in cases {
        let copy = changed(kind, &changes);
        rename_weights(copy.path(), |name| Some(rename(name)));
        Model::load(kind, copy.path(), &cpu_rng()).unwrap().assert_gives(
            &answers(kind, &Device::cpu()),
            "outputs",
            kind,
        );
    }
    // A Gemma 3 that also sees images has no cap on its logits.
    let alone = changed("gemma3", &json!({"final_logit_softcapping": null}));
    let inside = changed(
        "gemma3",
        &json!({"model_type": "gemma3", "text_config": json_at(alone.path().join("config.json"))}),
    );
    rename_weights(inside.path(), |name| Some(format!("language_model.{name}")));
    let known = answers("gemma3", &Device::cpu());
    let [alone, inside] = [alone, inside]
        .map(|own| read(&Model::load("gemma3", own.path(), &cpu_rng()).unwrap().outputs(&known)));
    assert_eq!(alone, inside);

    // A null turns a window off, where an absent one has a default.
    let outputs = |window| {
        let model = Model::load(
            "mistral",
            changed("mistral", &json!({"sliding_window": window})).path(),
            &cpu_rng(),
        );
        model.unwrap().outputs(&answers("mistral", &Device::cpu()))
    };
    assert_close(&outputs(None), &outputs(Some(11)), 1e-6, "no window");
}

#[test]
fn a_setting_that_would_change_the_results_is_refused_by_name() {
    for (kind, name, value) in [
        ("qwen2", "layer_types", json!(["full_attention"])),
        ("qwen2", "layer_types", json!(["full_attention", "linear_attention"])),
        ("qwen3", "sliding_window", json!(null)),
        ("qwen3", "rope_parameters", json!({"rope_type": "yarn", "factor": 4})),
        ("mistral", "sliding_window", json!(0)),
        ("gemma3", "attn_logit_softcapping", json!(50.0)),
        ("gemma3", "use_bidirectional_attention", json!(true)),
        ("gemma3", "final_logit_softcapping", json!(0)),
        ("gemma3", "hidden_activation", json!("mish")),
        ("gemma3", "rope_parameters", json!({"rope_theta": 5})),
        ("bert-texts", "position_embedding_type", json!("relative_key")),
        ("bert-texts", "model_type", json!("deberta")),
        ("bert-texts", "num_attention_heads", json!(3)),
        ("bert-texts", "architectures", json!(["BertForTokenClassification"])),
        ("bert-words", "is_decoder", json!(true)),
        ("bert-tokens", "quantization_config", json!({"bits": 8})),
        ("roberta-texts", "pad_token_id", json!(13)),
        ("timm-resnet", "num_classes", json!(0)),
        ("distilbert-texts", "dim", json!(-8)),
        ("vit", "patch_size", json!(10)),
        ("vit", "head_dim", json!(2)),
        ("resnet-basic", "layer_type", json!("preactivation")),
        ("resnet-basic", "depths", json!([1])),
        ("timm-resnet", "architecture", json!("resnet50d")),
        ("timm-resnet", "model_args", json!({"stem_type": "deep"})),
        ("timm-vit", "architecture", json!("vit_base_patch16_clip_224")),
        ("timm-vit", "global_pool", json!("avg")),
    ] {
        let refusal =
            Model::load(kind, changed(kind, &json!({name: value})).path(), &cpu_rng()).map(drop);
        assert_fails(refusal.clone(), name);
        assert_fails(refusal, "config.json");
    }
    let shallow = changed("bert-texts", &json!({"num_hidden_layers": 1}));
    assert_fails(
        Model::load("bert-texts", shallow.path(), &cpu_rng()),
        "unused: bert.encoder.layer.1.",
    );
}

#[test]
fn a_batch_whose_parts_do_not_fit_is_a_mistake() {
    let (model, known) = (
        CausalLm::from_pretrained(folder("qwen2"), &cpu_rng()).unwrap(),
        answers("qwen2", &Device::cpu()),
    );
    let (batch, row) = (batch_of(&known), known["labels"].narrow(0, 0, 1));
    let (short, floats) =
        (batch.clone().attention_mask(&row), known["labels"].to_dtype(DType::F32));
    refuses("attention_mask [1, 11] does not fit", || model.forward_with(&short));
    refuses("labels [1, 11] do not fit", || model.loss_with(&batch, &row));
    refuses("labels are integers", || model.loss_with(&batch, &floats));
    let model = TextClassifier::from_pretrained(folder("roberta-texts"), &cpu_rng()).unwrap();
    let long = TokenBatch::padded(&[[5; 13]], 1, &Device::cpu());
    refuses("13 positions are not from 1 to this model's context of 12", || model.forward(&long));
}

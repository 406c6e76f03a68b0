//! GPT-2 and Llama: their settings, their files and their training.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tapegrad::nn::{self, CausalLm};
use tapegrad::prelude::*;
use tapegrad::{io, optim};
use tempfile::tempdir;

use super::{answers, changed, folder, json_at};
use crate::support::*;
use crate::symlink::symlink;

const KINDS: [&str; 2] = ["gpt2", "llama"];

fn load(folder: &Path, device: &Device) -> tapegrad::Result<CausalLm> {
    CausalLm::from_pretrained(folder, &Generator::new(0, device))
}

fn published(kind: &str, device: &Device) -> (CausalLm, BTreeMap<String, Tensor>) {
    (load(&folder(kind), device).unwrap(), answers(kind, device))
}

#[test]
fn logits_gradients_and_steps_are_those_of_transformers() {
    for (device, kind) in both().iter().flat_map(|device| KINDS.map(|kind| (device, kind))) {
        let (model, known) = published(kind, device);
        assert_close(&model.forward(&known["tokens"]), &known["logits"], 1e-5, kind);
        let (mut optimizer, mut losses) = (optim::AdamW::new(&model, 1e-2), Vec::new());
        for step in 0..4 {
            let loss = model.loss(&known["tokens"]);
            let grads = loss.backward();
            optimizer.step(&grads);
            losses.extend(doubles(&loss));
            for (name, param) in model.named_parameters().iter().filter(|_| step == 0) {
                assert_close(&grads[param], &known[&format!("grad/{name}")], 2e-5, name);
            }
        }
        assert_values(&known["losses"], &losses, 1e-5);
    }
}

#[test]
fn generating_with_a_cache_gives_the_same_tokens() {
    for (device, kind) in both().iter().flat_map(|device| KINDS.map(|kind| (device, kind))) {
        let ((model, known), mut cache) = (published(kind, device), nn::KvCache::new());
        let mut tokens = known["greedy"].narrow(1, 0, 3);
        for _ in 0..16 {
            let logits =
                no_grad(|| model.forward_cached(&tokens.slice(s![.., cache.len()..]), &mut cache));
            tokens = Tensor::cat(&[tokens, logits.select(1, -1).argmax_keepdim(1)], 1);
        }
        assert_eq!(doubles(&tokens), doubles(&known["greedy"]));

        cache.truncate(0);
        _ = model.forward_cached(&known["tokens"].narrow(1, 0, 9), &mut cache);
        cache.truncate(4);
        let rest = model.forward_cached(&known["tokens"].slice(s![.., 4..]), &mut cache);
        assert_close(&rest, &known["logits"].slice(s![.., 4..]), 1e-5, kind);
    }
}

#[test]
fn each_supported_setting_has_its_effect_in_both_spellings() {
    for kind in KINDS {
        let (device, variants) = (&Device::cpu(), json_at(folder(kind).join("variants.json")));
        let (_, known) = published(kind, device);
        for (number, changes) in variants.as_array().unwrap().iter().enumerate() {
            let logits =
                load(changed(kind, changes).path(), device).unwrap().forward(&known["tokens"]);
            assert_close(&logits, &known[&format!("logits/{number}")], 1e-5, &changes.to_string());
        }
    }
}

#[test]
fn an_empty_older_setting_does_not_hide_the_newer() {
    let (cpu, newer) = (&Device::cpu(), json!({"rope_theta": 3}));
    let [alone, beside] = [Value::Null, json!({})].map(|older| {
        let copy = changed("llama", &json!({"rope_scaling": older, "rope_parameters": newer}));
        read(&load(copy.path(), cpu).unwrap().forward(&published("llama", cpu).1["tokens"]))
    });
    assert_eq!(alone, beside);
}

#[test]
fn a_null_is_absent_and_a_common_name_hides_gpt2s_own() {
    let cpu = &Device::cpu();
    for changes in [
        json!({"hidden_size": 8, "n_embd": "unread"}),
        json!({"hidden_size": null, "scale_attn_weights": null, "activation_function": null}),
        json!({"layer_types": ["full_attention"], "initializer_range": "unread"}),
    ] {
        let (model, known) =
            (load(changed("gpt2", &changes).path(), cpu), published("gpt2", cpu).1);
        let logits = model.unwrap().forward(&known["tokens"]);
        assert_close(&logits, &known["logits"], 1e-5, &changes.to_string());
    }
    let refusal = load(changed("gpt2", &json!({"n_embd": 8.0})).path(), cpu);
    assert_fails(refusal, "n_embd must be a whole number from 1 to 16777216, but is 8.0");
}

#[test]
fn a_setting_that_is_unsupported_or_invalid_is_refused_by_name() {
    for (kind, name, value) in [
        ("gpt2", "model_type", json!("bert")),
        ("gpt2", "model_type", Value::Null),
        ("gpt2", "activation_function", json!("mish")),
        ("gpt2", "add_cross_attention", json!(true)),
        ("gpt2", "pruned_heads", json!({"0": [1]})),
        ("gpt2", "n_head", json!(3)),
        ("gpt2", "n_head", json!(0)),
        ("gpt2", "n_layer", json!(1_000_000_000)),
        ("gpt2", "n_embd", json!("8")),
        ("gpt2", "attn_pdrop", json!(1.5)),
        ("llama", "quantization_config", json!({"bits": 4})),
        ("llama", "transformers_weights", json!("other.safetensors")),
        ("llama", "auto_map", json!({"AutoModel": "custom.Model"})),
        ("llama", "rope_parameters", json!({"rope_type": "yarn", "factor": 2})),
        ("llama", "rope_scaling", json!({"type": "dynamic", "factor": 2})),
        ("llama", "rope_scaling", json!({"rope_type": "llama3"})),
        ("llama", "rope_parameters", json!({"rope_theta": 0})),
        ("llama", "partial_rotary_factor", json!(0.5)),
        ("llama", "sliding_window", json!(4)),
        ("llama", "layer_types", json!(["full_attention", "sliding_attention"])),
        ("llama", "is_causal", json!(false)),
        ("llama", "head_dim", json!(7)),
        ("llama", "num_key_value_heads", json!(3)),
        ("llama", "pad_token_id", json!(23)),
        ("llama", "rms_norm_eps", json!(-1)),
    ] {
        let refusal = load(changed(kind, &json!({name: value})).path(), &Device::cpu());
        assert_fails(refusal.clone(), name);
        assert_fails(refusal, "config.json");
    }
}

#[test]
fn a_head_with_values_of_its_own_is_untied_and_stays_so() {
    let (copy, cpu, out) = (
        changed("llama", &json!({"tie_word_embeddings": true})),
        &Device::cpu(),
        tempdir().unwrap(),
    );
    assert_warns("ties lm_head.weight to model.embed_tokens.weight, but they differ", || {
        load(copy.path(), cpu)
    });
    load(copy.path(), cpu).unwrap().save_pretrained(out.path()).unwrap();
    assert_eq!(json_at(out.path().join("config.json"))["tie_word_embeddings"], false);
    let known = answers("llama", cpu);
    assert_close(
        &load(out.path(), cpu).unwrap().forward(&known["tokens"]),
        &known["logits"],
        1e-5,
        "untied",
    );

    // An equal copy, as many files have, stays tied.
    let mut weights = io::load(copy.path(), cpu).unwrap();
    weights.insert("lm_head.weight".into(), weights["model.embed_tokens.weight"].clone());
    io::save(copy.path().join("model.safetensors"), &weights).unwrap();
    assert_quiet(|| {
        assert_eq!(load(copy.path(), cpu).unwrap().parameters().len(), weights.len() - 1)
    });
}

#[test]
fn a_config_of_absurd_sizes_builds_no_model() {
    let (rng, most) = (&Generator::new(0, &Device::cpu()), 1 << 24);
    for kind in KINDS {
        for (changes, cause) in [
            (json!({"num_hidden_layers": 1_000_000_000}), "from 1 to 1024"),
            (json!({"vocab_size": u64::MAX}), "from 1 to 16777216"),
            (json!({"hidden_size": 1e300}), "from 1 to 16777216"),
            (json!({"hidden_size": most, "vocab_size": most}), "the limit is 1000000000000"),
            (json!({"hidden_size": most, "num_hidden_layers": 1024}), "the limit is 1000000000000"),
        ] {
            let copy = changed(kind, &changes);
            assert_fails(load(copy.path(), rng.device()), cause);
            let text = json_at(copy.path().join("config.json")).to_string();
            assert_fails(CausalLm::from_config(&text, rng), cause);
        }
    }
}

#[test]
fn a_new_model_refuses_an_impossible_spread_of_weights() {
    let rng = &Generator::new(0, &Device::cpu());
    for spread in [-0.02, 1e65] {
        let config = json!({"model_type": "gpt2", "initializer_range": spread}).to_string();
        assert_fails(CausalLm::from_config(&config, rng), "initializer_range must be a number");
    }
}

#[test]
#[cfg_attr(windows, ignore = "symbolic links need Developer Mode")]
fn the_symbolic_links_of_the_hubs_cache_load_and_a_save_there_spares_its_blobs() {
    for kind in KINDS {
        let (blobs, snapshot, cpu) =
            (changed(kind, &json!({})), tempdir().unwrap(), &Device::cpu());
        let files = Vec::from_iter(blobs.path().read_dir().unwrap().map(Result::unwrap));
        for file in &files {
            symlink(file.path(), snapshot.path().join(file.file_name()));
        }
        let contents = || Vec::from_iter(files.iter().map(|x| std::fs::read(x.path()).unwrap()));
        let (before, model) = (contents(), load(snapshot.path(), cpu).unwrap());
        assert_eq!(all_values(&model), all_values(&published(kind, cpu).0));
        model.parameters().iter().for_each(|param| param.set(param.value() * 2));
        model.save_pretrained(snapshot.path()).unwrap();
        assert_eq!(all_values(&load(snapshot.path(), cpu).unwrap()), all_values(&model));
        assert!(contents() == before);
    }
}

#[test]
fn files_as_people_save_them_load() {
    let (device, copy) = (&Device::cpu(), changed("gpt2", &json!({})));
    let (config, weights) =
        (copy.path().join("config.json"), copy.path().join("model.safetensors"));
    let known = published("gpt2", device).1;
    // As the first GPT-2 was published: no prefix, and its masks among the weights.
    let old = io::load(&weights, device).unwrap().into_iter();
    let old = old.map(|(name, x)| (name.replace("transformer.", ""), x));
    io::save(&weights, old.chain([("h.0.attn.bias".into(), Tensor::ones([4], device))])).unwrap();

    let text =
        format!("\u{feff}{}", std::fs::read_to_string(&config).unwrap().replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(unit));
    for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        std::fs::write(&config, bytes).unwrap();
        let logits = load(copy.path(), device).unwrap().forward(&known["tokens"]);
        assert_close(&logits, &known["logits"], 1e-5, "respelled");
    }
    for (text, cause) in
        [("", "empty"), ("[]", "not an object"), ("{\"a\"", "EOF"), ("<html>", "HTML")]
    {
        std::fs::write(&config, text).unwrap();
        assert_fails(load(copy.path(), device), cause);
    }
}

#[test]
fn a_model_with_adapters_is_saved_merged_with_its_true_dtype() {
    for kind in KINDS {
        let (rng, out) = (&Generator::new(0, &Device::cpu()), tempdir().unwrap());
        let (model, known) = published(kind, rng.device());
        nn::Lora::new(2).attach(&model, rng);
        optim::AdamW::new(&model, 0.1).step(&model.loss(&known["tokens"]).backward());
        model.save_pretrained(out.path().join("new")).unwrap();
        let [tuned, saved] = [model, load(&out.path().join("new"), rng.device()).unwrap()]
            .map(|model| model.forward(&known["tokens"]));
        assert_close(&saved, &tuned, 1e-5, kind);
        assert!(doubles(&(tuned - &known["logits"]).abs().max(..))[0] > 0.1);
        assert_eq!(json_at(out.path().join("new/config.json"))["dtype"], "float32");
        let names = |folder| Vec::from_iter(io::load(folder, rng.device()).unwrap().into_keys());
        assert_eq!(names(out.path().join("new")), names(folder(kind)));
    }
}

#[test]
fn a_model_loads_trains_and_saves_in_its_published_dtype() {
    for device in both() {
        let (rng, out) = (&Generator::new(0, &device), tempdir().unwrap());
        let options = nn::PretrainedOptions::new().published_dtype();
        let open = |folder: &Path| CausalLm::from_pretrained_with(folder, &options, rng).unwrap();
        let (model, (wide, known)) = (open(&folder("llama")), published("llama", &device));
        assert!(model.parameters().iter().all(|param| param.value().dtype() == DType::BF16));
        assert_eq!(all_values(&model), all_values(&wide));
        assert_close(&model.forward(&known["tokens"]), &known["logits"], 3e-2, "bf16");

        let mut optimizer = optim::AdamW::new(&model, 1e-2);
        let losses = [(); 4].map(|()| {
            let loss = with_precision(Precision::MixedBf16, || model.loss(&known["tokens"]));
            optimizer.step(&loss.backward());
            doubles(&loss)[0]
        });
        assert_values(&known["losses"], &losses, 1e-2);
        model.save_pretrained(out.path()).unwrap();
        assert_eq!(json_at(out.path().join("config.json"))["dtype"], "bfloat16");
        assert_eq!(
            open(out.path()).to_safetensors_bytes().unwrap(),
            model.to_safetensors_bytes().unwrap()
        );

        let halves = nn::PretrainedOptions::new().dtype(DType::F16);
        let model = CausalLm::from_pretrained_with(folder("gpt2"), &halves, rng).unwrap();
        assert_eq!(model.parameters()[0].value().dtype(), DType::F16);
    }
    refuses("weights are floats, not i32", || nn::PretrainedOptions::new().dtype(DType::I32));
}

#[test]
fn a_new_model_starts_as_in_transformers_and_drops_out_in_training() {
    let rng = &Generator::new(0, &Device::cpu());
    let config = json!({"model_type": "gpt2", "vocab_size": 99, "n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 64});
    let model = CausalLm::from_config(&config.to_string(), rng).unwrap();
    for (name, param) in model.named_parameters() {
        let spread = match param.shape().len() {
            1 => f64::from(name.ends_with("weight")),
            _ if name.contains("c_proj") => 0.01,
            _ => 0.02,
        };
        assert_values(&param.value().square().mean(..).sqrt(), &[spread], 0.05);
    }
    let tokens = Tensor::randint(0, 99, [1, 66], rng);
    assert_ne!(
        read(&model.loss(&tokens.narrow(1, 0, 65))),
        read(&model.loss(&tokens.narrow(1, 0, 65)))
    );
    refuses("65 positions are more than this model's context of 64", || model.loss(&tokens));
}

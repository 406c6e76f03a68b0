//! What a published model takes of the host's memory as it loads, and of the device's as it trains.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tapegrad::models::{CausalLm, TextClassifier, TokenBatch};
use tapegrad::{io, prelude::*};

use crate::{host_bytes, on_each_device, on_the_cpu, peak_growth};

/// The most that the host holds during `work`, beyond what it held before, as far as another thread can see.
fn host_peak(work: impl FnOnce()) -> usize {
    let (before, is_done) = (host_bytes(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let samples = || {
            std::iter::repeat_with(host_bytes)
                .take_while(|_| !is_done.load(Ordering::Relaxed))
                .max()
        };
        let watcher = scope.spawn(samples);
        work();
        is_done.store(true, Ordering::Relaxed);
        watcher.join().unwrap().unwrap_or(0).saturating_sub(before)
    })
}

#[test]
fn a_load_holds_about_one_tensor_on_the_host() {
    const TABLE_BYTES: usize = 8192 * 512 * 4;
    let config = json!({
        "model_type": "llama", "vocab_size": 8192, "hidden_size": 512, "intermediate_size": 4096, "num_hidden_layers": 3,
        "num_attention_heads": 8, "tie_word_embeddings": true,
    });
    on_each_device(|device, rng| {
        // In bf16, so that it is converted, and with a copy of the tied table, so that the two are compared.
        let (folder, cpu) = (tempfile::tempdir().unwrap(), &Device::cpu());
        let model = CausalLm::from_config(&config.to_string(), &Generator::new(0, cpu)).unwrap();
        model.cast_to(DType::BF16);
        model.save_pretrained(folder.path()).unwrap();
        let mut weights = io::load(folder.path(), cpu).unwrap();
        weights.insert("lm_head.weight".into(), weights["model.embed_tokens.weight"].clone());
        io::save(folder.path().join("model.safetensors"), weights).unwrap();

        let load = || host_peak(|| drop(CausalLm::from_pretrained(folder.path(), rng).unwrap()));
        // A GPU may save its pipeline cache during one of two loads, and then holds copies of that.
        let (peak, resident) = match device.is_gpu() {
            true => (load().min(load()), 0),
            false => (load(), 4 * model.num_parameters()),
        };
        assert!(peak < resident + TABLE_BYTES * 5 / 4, "{peak} bytes on {device}");
    });
}

#[test]
fn checkpointing_a_model_saves_most_of_its_activations() {
    let sizes = json!({"vocab_size": 8, "hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 12});
    let config =
        |kind: &str| sizes.to_string().replacen('{', &format!("{{\"model_type\": \"{kind}\","), 1);
    on_the_cpu(|device, rng| {
        let batch = TokenBatch::new(&Tensor::randint(0, 8, [16, 64], rng));
        let [plain, checkpointed] = [false, true].map(|is_on| {
            let decoder =
                CausalLm::from_config(&config("llama"), rng).unwrap().gradient_checkpointing(is_on);
            let encoder = TextClassifier::from_config(&config("bert"), rng)
                .unwrap()
                .gradient_checkpointing(is_on);
            [
                peak_growth(device, || decoder.loss(&batch.input_ids).backward()),
                peak_growth(device, || encoder.forward(&batch).sum(..).backward()),
            ]
        });
        assert!(
            2 * checkpointed[0] < plain[0] && 2 * checkpointed[1] < plain[1],
            "{checkpointed:?} against {plain:?}"
        );
    });
}

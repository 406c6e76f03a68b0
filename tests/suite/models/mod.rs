//! Tiny models that their own libraries saved, against what those compute with them. `scripts/layer_fixtures.py`
//! and `scripts/model_fixtures.py` write them.

mod causal_lm;
mod families;
mod generation;
mod heads;
mod images;
mod peft;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tapegrad::models::TokenBatch;
use tapegrad::{io, prelude::*};
use tempfile::{TempDir, tempdir};

type Tensors = BTreeMap<String, Tensor>;

fn folder(kind: &str) -> PathBuf {
    let parent =
        if ["gpt2", "llama"].contains(&kind) { "tests/fixtures" } else { "tests/fixtures/models" };
    Path::new(parent).join(kind)
}

fn answers(kind: &str, device: &Device) -> Tensors {
    io::load(folder(kind).join("answers.safetensors"), device).unwrap()
}

fn batch_of(known: &Tensors) -> TokenBatch {
    let mut batch = TokenBatch::new(&known["input_ids"]).attention_mask(&known["attention_mask"]);
    batch.token_type_ids = known.get("token_type_ids").cloned();
    batch
}

fn cpu_rng() -> Generator {
    Generator::new(0, &Device::cpu())
}

fn json_at(path: PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for (path, name) in
        from.read_dir().unwrap().map(Result::unwrap).map(|own| (own.path(), own.file_name()))
    {
        match path.is_dir() {
            true => copy_folder(&path, &to.join(name)),
            false => _ = std::fs::copy(&path, to.join(name)).unwrap(),
        }
    }
}

/// Replaces some settings of a JSON file, which need not exist.
fn change(path: PathBuf, changes: &Value) {
    let mut json = if path.exists() { json_at(path.clone()) } else { serde_json::json!({}) };
    json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    std::fs::write(path, format!("{json:#}")).unwrap();
}

/// A copy of a model's folder, with some settings replaced.
fn changed(kind: &str, changes: &Value) -> TempDir {
    let copy = tempdir().unwrap();
    copy_folder(&folder(kind), copy.path());
    change(copy.path().join("config.json"), changes);
    copy
}

/// Gives each tensor of a folder's weights the name that `rename` returns, or removes it.
fn rename_weights(folder: &Path, rename: impl Fn(&str) -> Option<String>) {
    let weights = io::load(folder, &Device::cpu()).unwrap().into_iter();
    io::save(
        folder.join("model.safetensors"),
        weights.filter_map(|(name, x)| Some((rename(&name)?, x))),
    )
    .unwrap();
}

//! Finding the weights in a Hugging Face folder, or saying what it holds instead.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::format_error;

/// In the order in which `transformers` looks for them.
pub(crate) const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
/// Those beside `config.json` that change how a model is used.
pub(crate) const SETTINGS: [&str; 4] = [
    "generation_config.json",
    "preprocessor_config.json",
    "modules.json",
    "config_sentence_transformers.json",
];
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
/// The names that an error lists.
const MAX_SHOWN: usize = 8;

pub(crate) fn weights_in(folder: &Path) -> Result<PathBuf> {
    let mut files = WEIGHTS.iter().map(|name| folder.join(name));
    let found = files.find(|file| file.symlink_metadata().is_ok() && !file.is_dir());
    found.ok_or_else(|| {
        let held = describe(folder);
        format_error(
            folder,
            format!("this is a folder, with neither {} nor {}; {held}", WEIGHTS[0], WEIGHTS[2]),
        )
    })
}

/// What a folder holds, and what to do with any of that which is like a model.
pub(crate) fn describe(folder: &Path) -> String {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names =
        Vec::from_iter(entries.map(|own| own.file_name().to_string_lossy().into_owned()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    let advice = names.iter().find_map(|name| Some((name, advice(folder, name)?)));
    let advice = advice.map(|(name, advice)| format!("; its {} is {advice}", name.escape_debug()));
    let shown =
        Vec::from_iter(names.iter().take(MAX_SHOWN).map(|name| name.escape_debug().to_string()));
    let more = if names.len() > MAX_SHOWN { " and more" } else { "" };
    match names.is_empty() {
        true => "it is empty".into(),
        false => format!("it holds {}{more}{}", shown.join(", "), advice.unwrap_or_default()),
    }
}

fn advice(folder: &Path, name: &str) -> Option<&'static str> {
    Some(match (name, name.rsplit_once('.').map_or("", |(_, extension)| extension)) {
        (ADAPTER_CONFIG, _) => {
            "that of PEFT adapters: load their base model, and then these with Lora::load_peft"
        }
        ("snapshots", _) => "the hub's cache: use a folder inside it, which hub::folder finds",
        _ if folder.join(name).join("config.json").exists() => "a model's folder: use that",
        _ if WEIGHTS.contains(&name) => return None,
        (_, "safetensors" | "bin") if name.contains("-of-") => {
            "a shard, which loads only with its index: download that too"
        }
        (_, "safetensors" | "pt" | "pth" | "ckpt" | "npz") => {
            "a file of tensors, which io::load and load_safetensors read by its own path"
        }
        (_, "gguf") => "a GGUF file: use the safetensors that it was made from",
        (_, "h5" | "msgpack" | "onnx") => {
            "another framework's: use the model's weights for PyTorch"
        }
        _ => return None,
    })
}

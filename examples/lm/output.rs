//! The folder that a run writes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{Result, about, vocabulary};

pub const CHECKPOINT: &str = "checkpoint.safetensors";
pub const SETTINGS: &str = "run.json";
const METRICS: &str = "metrics.jsonl";

/// What a model's folder holds beside its configuration and its weights.
pub const COMPANIONS: [&str; 9] = [
    vocabulary::FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "generation_config.json",
];

pub struct Output {
    pub folder: PathBuf,
    metrics: File,
}

impl Output {
    /// Refuses a folder whose run or model a new run would overwrite.
    pub fn expect_unused(folder: &Path) -> Result<()> {
        let shown = folder.display();
        if folder.join(CHECKPOINT).exists() {
            return Err(format!(
                "{shown} already holds a run: add --resume, or choose another --out"
            )
            .into());
        }
        let weights = ["model.safetensors", "model.safetensors.index.json", "config.json"];
        let is_ours = folder.join(SETTINGS).exists();
        let others = COMPANIONS.iter().chain(&[METRICS]).filter(|_| !is_ours);
        match weights.iter().chain(others).find(|name| folder.join(name).exists()) {
            Some(name) => Err(format!("{shown} already holds {name}: choose another --out").into()),
            None => Ok(()),
        }
    }

    /// Takes the folder for this process alone, and forgets the metrics of steps after `done`.
    pub fn open(folder: &Path, done: u64) -> Result<Self> {
        fs::create_dir_all(folder).map_err(about(folder))?;
        let (path, mut old) = (folder.join(METRICS), Vec::new());
        let opened = File::options().read(true).append(true).create(true).open(&path);
        let mut metrics = opened.map_err(about(&path))?;
        if let Err(fs::TryLockError::WouldBlock) = metrics.try_lock() {
            return Err(format!("another run is writing to {}", folder.display()).into());
        }
        metrics.read_to_end(&mut old).map_err(about(&path))?;
        let kept = old.split_inclusive(|&byte| byte == b'\n').take(done as usize).map(<[u8]>::len);
        metrics.set_len(kept.sum::<usize>() as u64).map_err(about(&path))?;
        Ok(Self { folder: folder.into(), metrics })
    }

    pub fn log(&mut self, metrics: &Value) -> Result<()> {
        let written = self.metrics.write_all(format!("{metrics}\n").as_bytes());
        Ok(written.map_err(about(&self.folder.join(METRICS)))?)
    }

    pub fn write_json(&self, name: &str, value: &Value) -> Result<()> {
        replace(&self.folder.join(name), &mut format!("{value:#}\n").as_bytes())
    }

    /// Gives the folder the tokenizer of `source`, or else one of bytes.
    pub fn add_tokenizer(&self, source: Option<&Path>) -> Result<()> {
        // A run that failed before its first save may have left another model's.
        for path in
            COMPANIONS.map(|name| self.folder.join(name)).iter().filter(|path| path.exists())
        {
            fs::remove_file(path).map_err(about(path))?;
        }
        let Some(source) = source else {
            replace(&self.folder.join(vocabulary::FILE), &mut vocabulary::byte_level().as_bytes())?;
            let class = json!({"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": false});
            return self.write_json("tokenizer_config.json", &class);
        };
        for (name, path) in COMPANIONS.map(|name| (name, source.join(name))) {
            if path.is_file() {
                replace(&self.folder.join(name), &mut File::open(&path).map_err(about(&path))?)?;
            }
        }
        Ok(())
    }
}

/// Writes a file whole or not at all.
pub fn replace(path: &Path, contents: &mut impl Read) -> Result<()> {
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let written = File::create(&draft).and_then(|mut file| {
        std::io::copy(contents, &mut file)?;
        file.sync_all()
    });
    let outcome = written.and_then(|()| fs::rename(&draft, path));
    Ok(outcome.inspect_err(|_| _ = fs::remove_file(&draft)).map_err(about(path))?)
}

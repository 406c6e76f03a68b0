//! The folder that a run writes.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tapegrad::hub::Tokenizer;

use crate::settings::MARK;
use crate::{Result, about, paths, text};

pub const CHECKPOINT: &str = "checkpoint.safetensors";
pub const SETTINGS: &str = "run.json";
const WEIGHTS: &str = paths::WEIGHTS[0];
const CONFIG: &str = "config.json";
const METRICS: &str = "metrics.jsonl";
const GENERATION_CONFIG: &str = "generation_config.json";

/// What a model's folder holds beside its configuration and its weights.
const COMPANIONS: [&str; 13] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.model",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "sentence_bert_config.json",
    GENERATION_CONFIG,
];

pub struct Output {
    pub folder: PathBuf,
    metrics: File,
}

impl Output {
    /// Refuses a folder whose run or model a new run would overwrite.
    pub fn expect_unused(folder: &Path) -> Result<()> {
        // `new/../old` leads nowhere until `new` is made.
        let (shown, folder) = (folder.display(), paths::resolved(folder));
        if folder.join(CHECKPOINT).exists() {
            return Err(format!(
                "{shown} already holds a run: add --resume, or choose another --out"
            )
            .into());
        }
        let is_ours = read_json(&folder.join(SETTINGS)).is_ok_and(|run| run.get(MARK).is_some());
        let others = COMPANIONS.iter().chain(&[METRICS, SETTINGS]).filter(|_| !is_ours);
        match paths::WEIGHTS
            .iter()
            .chain(&[CONFIG])
            .chain(others)
            .find(|name| folder.join(name).exists())
        {
            Some(name) => Err(format!("{shown} already holds {name}: choose another --out").into()),
            None => Ok(()),
        }
    }

    /// Refuses a run that would write over its text, over the model in `source`, or twice to one file.
    pub fn expect_distinct(
        folder: &Path,
        is_resumed: bool,
        text: &Path,
        source: Option<&Path>,
    ) -> Result<()> {
        let (mut names, mut model) = (vec![WEIGHTS, CONFIG, CHECKPOINT, SETTINGS, METRICS], vec![]);
        // A resumed run is its own source, and keeps its tokenizer.
        if !is_resumed {
            names.extend(COMPANIONS);
            if let Some(source) = source {
                model = paths::weight_files(source);
                model.extend(COMPANIONS.iter().chain(&[CONFIG]).map(|name| source.join(name)));
            }
        }
        let written = names.iter().map(|name| (format!("{name} in --out"), folder.join(name)));
        let written = Vec::from_iter(written);
        let outputs = Vec::from_iter(written.iter().map(|(name, path)| (&**name, &**path)));
        let inputs = model.iter().map(|file| ("the model", &**file)).chain([("--text", text)]);
        Ok(paths::expect_distinct(&outputs, &Vec::from_iter(inputs))?)
    }

    /// Takes the folder for this process alone.
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).map_err(about(folder))?;
        let path = folder.join(METRICS);
        // Not for appending, since Windows cannot shorten a file that is opened so.
        let opened =
            open_as_only_writer(File::options().read(true).write(true).create(true), &path);
        let Some(metrics) = opened.map_err(about(&path))? else {
            return Err(format!("another run is writing to {}", folder.display()).into());
        };
        Ok(Self { folder: folder.into(), metrics })
    }

    /// [`open`](Self::open), for a new run. Another may have come and gone since the first look.
    pub fn create(folder: &Path) -> Result<Self> {
        let output = Self::open(folder)?;
        if folder.join(CHECKPOINT).exists() {
            Self::expect_unused(folder)?;
        }
        Ok(output)
    }

    /// Forgets the metrics of steps after `done`.
    pub fn rewind(&mut self, done: u64) -> Result<()> {
        let (path, mut old) = (self.folder.join(METRICS), Vec::new());
        self.metrics.read_to_end(&mut old).map_err(about(&path))?;
        let kept = old.split_inclusive(|&byte| byte == b'\n').take(done as usize).map(<[u8]>::len);
        self.metrics.set_len(kept.sum::<usize>() as u64).map_err(about(&path))?;
        self.metrics.seek(SeekFrom::End(0)).map_err(about(&path))?;
        Ok(())
    }

    pub fn log(&mut self, metrics: &Value) -> Result<()> {
        let written = self.metrics.write_all(format!("{metrics}\n").as_bytes());
        Ok(written.map_err(about(&self.folder.join(METRICS)))?)
    }

    pub fn write_json(&self, name: &str, value: &Value) -> Result<()> {
        replace(&self.folder.join(name), &mut format!("{value:#}\n").as_bytes())
    }

    pub fn add_tokenizer(&self, tokenizer: &Tokenizer) -> Result<()> {
        // A run that failed before its first save may have left another model's.
        let stale = self.folder.join(GENERATION_CONFIG);
        if stale.exists() {
            fs::remove_file(&stale).map_err(about(&stale))?;
        }
        Ok(tokenizer.save_pretrained(&self.folder)?)
    }
}

/// `None` if another run has the file.
#[cfg(not(windows))]
fn open_as_only_writer(options: &mut OpenOptions, path: &Path) -> io::Result<Option<File>> {
    let file = options.open(path)?;
    let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    Ok((!is_taken).then_some(file))
}

/// `None` if another run has the file. A lock would also keep out those who watch the run.
#[cfg(windows)]
fn open_as_only_writer(options: &mut OpenOptions, path: &Path) -> io::Result<Option<File>> {
    use std::os::windows::fs::OpenOptionsExt;

    const FILE_SHARE_READ: u32 = 1;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    match options.share_mode(FILE_SHARE_READ).open(path) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(None),
        opened => opened.map(Some),
    }
}

/// So that whoever generates with the model in `folder` stops at `token` too.
pub fn add_stop_token(folder: &Path, token: i32) -> Result<()> {
    let path = folder.join(GENERATION_CONFIG);
    let mut settings = read_json(&path).ok().filter(Value::is_object).unwrap_or(json!({}));
    let known = settings
        .get("eos_token_id")
        .cloned()
        .unwrap_or(read_json(&folder.join(CONFIG))?["eos_token_id"].take());
    let mut stops = known.as_array().cloned().unwrap_or(vec![known]);
    stops.retain(|other| other.is_number() && *other != token);
    settings["eos_token_id"] = stops.into_iter().chain([token.into()]).collect();
    replace(&path, &mut format!("{settings:#}\n").as_bytes())
}

fn read_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_str(&text::read(path)?).map_err(about(path))?)
}

/// Writes a file whole or not at all.
fn replace(path: &Path, contents: &mut impl Read) -> Result<()> {
    let mut write = || {
        // `File::create_new` gives ordinary permissions, where `tempfile`'s own are private.
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file =
            tempfile::Builder::new().suffix(".part").make_in(folder, |x| File::create_new(x))?;
        io::copy(contents, &mut file)?;
        file.as_file().sync_all()?;
        // Not `persist`, which on Windows fails if the old file has any reader.
        fs::rename(file.path(), path).map(|()| file.disable_cleanup(true))
    };
    Ok(write().map_err(about(path))?)
}

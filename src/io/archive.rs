//! Named tensors in one file, or in shards with an index.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::file;
use super::reader::{Entry, Reader};
use crate::Result;
use crate::error::{format_error, io_error};

/// What a Hugging Face folder holds, in the order in which `transformers` looks for it.
const IN_A_FOLDER: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

#[derive(Deserialize)]
struct Index {
    /// Each tensor's shard.
    weight_map: Map<String, Value>,
}

pub(super) struct Archive<'a> {
    /// The file, or the index.
    pub path: PathBuf,
    shards: Vec<Reader<'a>>,
    /// Each tensor's shard, and its name there.
    places: BTreeMap<String, (usize, String)>,
}

impl Archive<'_> {
    /// Opens a file, an index or a folder, and checks the header of every shard.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            let mut found = IN_A_FOLDER.iter().map(|name| path.join(name));
            let found = found.find(|file| file.symlink_metadata().is_ok() && !file.is_dir());
            return Self::open(&found.ok_or_else(|| format_error(path, describe_folder(path)))?);
        }
        if path.extension().is_some_and(|extension| extension == "json") && !has_header(path)? {
            return Self::of_index(path);
        }
        Reader::open(path).map(Self::from)
    }

    fn of_index(path: &Path) -> Result<Self> {
        let Ok(Index { weight_map }) = Index::deserialize(file::read_json(path)?) else {
            return Err(format_error(path, "this is not an index of shards: it has no weight_map"));
        };
        let (mut shards, mut places, mut numbers) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (name, shard) in &weight_map {
            let Some(shard) = shard.as_str().and_then(inside) else {
                let shard = file::shown(shard);
                let reason = format!("the shard of {name:?} is {shard}, not a file in this folder");
                return Err(format_error(path, reason));
            };
            let number = *numbers.entry(shard.clone()).or_insert(shards.len());
            if number == shards.len() {
                shards.push(Reader::open(&path.with_file_name(&shard))?);
            }
            if shards[number].entry(name).is_none() {
                return Err(format_error(path, format!("{shard:?} lacks the tensor {name:?}")));
            }
            places.insert(name.clone(), (number, name.clone()));
        }
        Ok(Self { path: path.into(), shards, places })
    }

    /// Gives each tensor the name that `rename` returns, and forgets those for which there is none.
    pub fn rename(&mut self, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
        for (old, place) in std::mem::take(&mut self.places) {
            let Some(new) = rename(&old) else { continue };
            if let Some((_, other)) = self.places.insert(new.clone(), place) {
                let reason = format!("both {other:?} and {old:?} would be loaded as {new:?}");
                return Err(format_error(&self.path, reason));
            }
        }
        Ok(())
    }

    pub fn entry(&self, name: &str) -> Option<Entry<'_>> {
        self.places.get(name).and_then(|(shard, name)| self.shards[*shard].entry(name))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, Entry<'_>)> {
        self.places.keys().filter_map(|name| Some((name, self.entry(name)?)))
    }
}

impl<'a> From<Reader<'a>> for Archive<'a> {
    fn from(reader: Reader<'a>) -> Self {
        let places = reader.names().into_iter().map(|name| (name.clone(), (0, name))).collect();
        Self { path: reader.path.clone(), shards: vec![reader], places }
    }
}

/// Whether the file begins with the length of a safetensors header, whose four high bytes are zero.
/// No JSON text does, even in UTF-16.
fn has_header(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    file::open(path)?.0.take(8).read_to_end(&mut start).map_err(io_error("read", path))?;
    Ok(matches!(start[..], [_, _, _, _, 0, 0, 0, 0]))
}

/// The one spelling of a shard's path, unless it leaves the folder. By the name alone, since the
/// files of the hub's cache are links to another folder.
fn inside(shard: &str) -> Option<PathBuf> {
    let parts = Path::new(shard).components().filter(|part| *part != Component::CurDir);
    let path = PathBuf::from_iter(parts);
    // Once joined, since on Windows `a/C:b` then begins with a drive.
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    (is_plain && !shard.contains(char::is_control) && path.file_name().is_some()).then_some(path)
}

fn describe_folder(path: &Path) -> String {
    let hint = |name: String| {
        let what = match name.rsplit_once('.')? {
            (stem, "bin") if stem.starts_with("pytorch_model") => {
                "a PyTorch pickle, which transformers' save_pretrained converts"
            }
            (_, "pt" | "pth") => "a PyTorch pickle, which safetensors.torch.save_file converts",
            (_, "gguf") => "a GGUF file",
            _ => return None,
        };
        Some(format!("; its {} is {what}", name.escape_debug()))
    };
    let entries = path.read_dir().into_iter().flatten().flatten();
    let hint = entries.filter_map(|entry| hint(entry.file_name().into_string().ok()?)).min();
    let expected = IN_A_FOLDER.join(" nor ");
    format!("this is a folder, with neither {expected}{}", hint.unwrap_or_default())
}

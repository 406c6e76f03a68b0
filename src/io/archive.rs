//! Named tensors in one file, or in shards with an index.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::entry::Entry;
use super::reader::Reader;
use super::{file, folder};
use crate::error::{format_error, io_error};
use crate::ir::checked_count;
use crate::{DType, Device, Result};

#[derive(Deserialize)]
struct Index {
    /// Each tensor's shard.
    weight_map: Map<String, Value>,
}

pub(crate) struct Archive<'a> {
    /// The file, or the index.
    pub path: PathBuf,
    shards: Vec<Reader<'a>>,
    /// Each tensor's shard, and its name there.
    places: BTreeMap<String, (usize, String)>,
}

impl<'s> Archive<'s> {
    /// Opens a file, an index or a folder, and checks the header of every shard.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Self::open(&folder::weights_in(path)?);
        }
        if path.extension().is_some_and(|extension| extension == "json") && !has_header(path)? {
            return Self::of_index(path);
        }
        Reader::open(path).map(Self::of)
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
            if Entry::of(&shards[number], name).is_none() {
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

    pub(super) fn entry(&self, name: &str) -> Option<Entry<'_, 's>> {
        self.places.get(name).and_then(|(shard, name)| Entry::of(&self.shards[*shard], name))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&String, Entry<'_, 's>)> {
        self.names().filter_map(|name| Some((name, self.entry(name)?)))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.places.keys()
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entry(name).map(|entry| entry.shape())
    }

    /// Whether it has both tensors, and their values differ as `dtype`.
    pub fn differ(&self, names: [&str; 2], dtype: DType) -> Result<bool> {
        let [Some(first), Some(second)] = names.map(|name| self.entry(name)) else {
            return Ok(false);
        };
        Ok(!second.equals(&first.bytes_for(dtype, &Device::cpu())?, dtype)?)
    }

    /// Makes a tensor that it has under only one of these names known by both.
    pub fn share(&mut self, names: [&str; 2]) {
        let place = names.iter().find_map(|&name| self.places.get(name)).cloned();
        for (name, place) in names.into_iter().zip(place.iter().cycle()) {
            self.places.entry(name.into()).or_insert_with(|| place.clone());
        }
    }

    /// The float dtype in which it holds the most values.
    pub fn main_dtype(&self) -> Option<DType> {
        let count = |&dtype: &DType| -> u128 {
            let entries = self.entries().filter(|(_, entry)| entry.dtype() == Some(dtype));
            entries.map(|(_, entry)| checked_count(entry.shape()).unwrap_or(0) as u128).sum()
        };
        let floats = [DType::F32, DType::F64, DType::F16, DType::BF16].into_iter();
        floats.max_by_key(count).filter(|dtype| count(dtype) > 0)
    }

    pub(super) fn of(reader: Reader<'s>) -> Self {
        let names = reader.listing.tensors.keys();
        let places = names.map(|name| (name.clone(), (0, name.clone()))).collect();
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

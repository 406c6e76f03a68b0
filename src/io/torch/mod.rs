//! What `torch.save` writes: a pickle that describes views of storages, and the bytes of those.

mod names;
mod pickle;
mod views;

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;

use zip::CompressionMethod;

use self::pickle::{Object, Pickle};
use self::views::{View, element_sizes, views};
use super::file;
use super::listing::{Listing, Source, Zip, read_error, zip_error};
use crate::Result;
use crate::error::format_error;

/// The number that the first pickle of a file from before PyTorch 1.6 holds.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// Views may share or repeat values, but a small file must not fill the memory. Together they may take this many
/// times its length, or `FREE_BYTES`.
const MAX_EXPANSION: u64 = 64;
const FREE_BYTES: u64 = 1 << 20;

pub(super) fn is_legacy(start: &[u8]) -> bool {
    start.starts_with(b"\x80") && start.windows(LEGACY_MAGIC.len()).any(|run| run == LEGACY_MAGIC)
}

/// `None` if the archive is not PyTorch's. The places are those in the file, since nothing is compressed.
pub(super) fn list_zip(path: &Path, zip: &mut Zip, file_len: u64) -> Result<Option<Listing>> {
    let (failed, refuse) = (zip_error(path), |reason| format_error(path, reason));
    let root_of = |name: &str| Some(name.strip_suffix("/data.pkl")?.to_owned());
    let Some(root) = zip.file_names().flatten().find_map(|name| root_of(&name)) else {
        return Ok(None);
    };
    if zip.index_for_name(&format!("{root}/constants.pkl")).is_some() {
        return Err(refuse("this is a TorchScript program; save its state_dict() instead".into()));
    }
    let mut order = Vec::new();
    if let Ok(member) = zip.by_name(&format!("{root}/byteorder")) {
        member.take(8).read_to_end(&mut order).map_err(read_error(path))?;
    }
    let member = zip.by_name(&format!("{root}/data.pkl")).map_err(&failed)?;
    let pickle = Pickle::read(BufReader::new(member)).map_err(refuse)?;
    let locate = |key: &str| {
        let Some(index) = zip.index_for_name(&format!("{root}/data/{key}")) else {
            return Ok(None);
        };
        let member = zip.by_index_raw(index).map_err(&failed)?;
        if member.compression() != CompressionMethod::Stored || member.encrypted() {
            return Err(refuse(
                "it was zipped anew, with compression; use the file that torch.save wrote".into(),
            ));
        }
        Ok(member.data_start().map(|start| start..start.saturating_add(member.size())))
    };
    list(path, views(&pickle).map_err(refuse)?, locate, order == b"big", file_len).map(Some)
}

/// Five pickles, of which the fourth is the state dict and the last orders the storages that follow.
pub(super) fn list_legacy(path: &Path, source: &mut dyn Source, file_len: u64) -> Result<Listing> {
    let (failed, refuse) = (read_error(path), |reason| format_error(path, reason));
    let mut source = BufReader::new(source);
    source.rewind().map_err(&failed)?;
    let mut next = || Pickle::read(&mut source).map_err(refuse);
    let (_magic, _version, _system) = (next()?, next()?, next()?);
    let (pickle, keys) = (next()?, next()?);
    let (sizes, mut places) = (element_sizes(&pickle), BTreeMap::new());
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let Object::Text(key) = &keys.objects[key] else { break };
        let (Some(&size), mut count) = (sizes.get(&**key), [0; 8]) else { break };
        source.read_exact(&mut count).map_err(&failed)?;
        let start = source.stream_position().map_err(&failed)?;
        let len = u64::from_le_bytes(count).saturating_mul(size as u64);
        places.insert(&**key, start..start.saturating_add(len));
        source.seek_relative(len.min(file_len) as i64).map_err(&failed)?;
    }
    let locate = |key: &str| Ok(places.get(key).cloned());
    list(path, views(&pickle).map_err(refuse)?, locate, false, file_len)
}

/// `locate` gives a storage's bytes in the file.
fn list(
    path: &Path,
    views: Vec<View>,
    mut locate: impl FnMut(&str) -> Result<Option<Range<u64>>>,
    is_big_endian: bool,
    file_len: u64,
) -> Result<Listing> {
    let (mut listing, mut total) = (Listing::default(), 0u64);
    let limit = file_len.saturating_mul(MAX_EXPANSION).max(FREE_BYTES);
    for View { name, storage, mut stored } in views {
        let refuse = |reason: &str| format_error(path, format!("tensor {name:?} {reason}"));
        let Some(place) = locate(storage)? else {
            return Err(refuse(&format!(
                "needs the absent storage {}",
                file::shown(&storage.into())
            )));
        };
        (stored.start, stored.is_big_endian) =
            (place.start.saturating_add(stored.start), is_big_endian);
        if place.end > file_len {
            return Err(refuse("is truncated"));
        } else if stored.count() == 0 {
            stored.start = 0;
        } else if stored.start.saturating_add(stored.span() as u64) > place.end {
            return Err(refuse("reaches past its storage"));
        }
        total = total.saturating_add(stored.count().saturating_mul(stored.element.size()) as u64);
        if total > limit {
            return Err(refuse(&format!(
                "takes the file's tensors over the limit of {limit} bytes"
            )));
        }
        if listing.tensors.insert(name.clone(), stored).is_some() {
            return Err(refuse("is there twice"));
        }
    }
    Ok(listing)
}

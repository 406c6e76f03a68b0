//! The header of a safetensors file.

use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::allocate;
use super::elements::ElementType;
use super::listing::{Listing, Source, Stored};
use crate::Result;
use crate::error::{format_error, io_error};

/// The format's own limit.
pub(super) const MAX_BYTES: u64 = 100_000_000;
/// A file starts with its header's length, as a u64.
pub(super) const LENGTH_BYTES: u64 = 8;

/// The format has no c128. Such a tensor is stored as f64 with a last axis of 2, and this key of the metadata marks it.
pub(super) fn c128_key(name: &str) -> String {
    format!("complex128:{name}")
}

/// The length that a file which begins with `start` claims for its header, if it has one.
pub(super) fn length(start: &[u8]) -> Option<u64> {
    let (word, rest) = start.split_first_chunk()?;
    rest.trim_ascii_start().starts_with(b"{").then(|| u64::from_le_bytes(*word))
}

/// Checks the header against the file's length before anything is allocated.
pub(super) fn list(
    path: &Path,
    source: &mut dyn Source,
    header_len: u64,
    file_len: u64,
) -> Result<Listing> {
    let data_start = LENGTH_BYTES + header_len;
    let cut_short = |needed: u64| {
        format_error(path, format!("the file is truncated: it has {file_len} bytes of {needed}"))
    };
    if data_start > file_len {
        return Err(cut_short(data_start));
    }
    let mut text = allocate(header_len as usize)?;
    text.resize(header_len as usize, 0);
    let read =
        source.seek(SeekFrom::Start(LENGTH_BYTES)).and_then(|_| source.read_exact(&mut text));
    read.map_err(io_error("read", path))?;
    let header: Metadata = serde_json::from_slice(&text).map_err(|error| {
        format_error(path, format!("the header is invalid: {}", error.to_string().escape_debug()))
    })?;
    let end = data_start.saturating_add(header.data_len() as u64);
    if end > file_len {
        return Err(cut_short(end));
    } else if end < file_len {
        return Err(format_error(path, format!("{} bytes follow the last tensor", file_len - end)));
    }
    let metadata: BTreeMap<_, _> = header.metadata().clone().into_iter().flatten().collect();
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (element, shape) = match (info.dtype, &info.shape[..]) {
            (Dtype::F64, [shape @ .., 2]) if metadata.contains_key(&c128_key(&name)) => {
                (ElementType::C128, shape)
            }
            (own, shape) => (ElementType::named(own), shape),
        };
        (name, Stored::row_major(element, shape.into(), data_start + info.data_offsets.0 as u64))
    });
    Ok(Listing { tensors: tensors.collect(), metadata })
}

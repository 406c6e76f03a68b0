//! Writing a safetensors file, one tensor at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::DTYPES;
use super::reader::MAX_HEADER_BYTES;
use crate::error::{format_error, io_error};
use crate::tensor::{Array, DeferredChecks, Waiting};
use crate::warning::warn;
use crate::{Result, atomic_file};

/// The key of a header's free-form text.
const METADATA_KEY: &str = "__metadata__";

pub(super) fn write(
    path: &Path,
    mut arrays: Vec<(String, Array)>,
    metadata: BTreeMap<String, String>,
) -> Result<()> {
    // The widest first, so that every tensor is aligned for readers that map the file.
    arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
    let header = header(&arrays, metadata)
        .map_err(|reason| format_error(path, format!("cannot save: {reason}")))?;
    write_after(path, &header, &Vec::from_iter(arrays.iter().map(|(_, array)| array)))
}

/// Replaces the file with `header` and the arrays' row-major values.
pub(super) fn write_after(path: &Path, header: &[u8], arrays: &[&Array]) -> Result<()> {
    let put =
        |file: &mut File, bytes: &[u8]| file.write_all(bytes).map_err(io_error("write", path));
    atomic_file::replace(path, |file| {
        put(file, header)?;
        for array in arrays {
            put(file, &pollster::block_on(array.read_ignoring_skips(Waiting::Block))?)?;
        }
        Ok(())
    })?;
    let checks = DeferredChecks::merge(arrays.iter().map(|array| array.checks()));
    if let Some(skipped) = checks.skipped_step() {
        warn(format_args!("{} holds the last good weights: {skipped}", path.display()));
    }
    Ok(())
}

/// All that comes before the tensors' data, in a fixed order so that equal saves are equal files.
fn header(
    arrays: &[(String, Array)],
    mut metadata: BTreeMap<String, String>,
) -> Result<Vec<u8>, String> {
    // `transformers` wants to see this format.
    metadata.insert("format".into(), "pt".into());
    let (mut entries, mut end) = (BTreeMap::from([(METADATA_KEY, json!(metadata))]), 0usize);
    for (name, array) in arrays {
        let listed = DTYPES.iter().find(|(dtype, _)| *dtype == array.dtype());
        let &(_, dtype) = listed.expect("every dtype is listed");
        let start = end;
        end = end.saturating_add(array.count() * array.dtype().size());
        let entry = json!({ "dtype": dtype, "shape": array.shape(), "data_offsets": [start, end] });
        if entries.insert(name, entry).is_some() {
            return Err(match &**name {
                METADATA_KEY => format!("the name {name:?} is reserved"),
                _ => format!("two tensors are named {name:?}"),
            });
        }
    }
    let mut text = serde_json::to_vec(&entries).map_err(|error| error.to_string())?;
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_HEADER_BYTES {
        return Err(format!("the header would be over the limit of {MAX_HEADER_BYTES} bytes"));
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}

//! Writing a safetensors file, one tensor at a time, to the disk or to memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::safetensors_header::{MAX_BYTES as MAX_HEADER_BYTES, c128_key};
use super::{IN_MEMORY, allocate, elements};
use crate::error::{format_error, io_error};
use crate::tensor::{Array, DeferredChecks, Waiting};
use crate::warning::warn;
use crate::{DType, Result, atomic_file};

/// The key of a header's free-form text.
const METADATA_KEY: &str = "__metadata__";

/// What a file will hold.
pub(super) struct Contents {
    pub arrays: Vec<(String, Array)>,
    pub metadata: BTreeMap<String, String>,
}

impl Contents {
    pub fn write(self, path: &Path) -> Result<()> {
        let (header, arrays) = self.laid_out(path)?;
        write_after(path, &header, &arrays)
    }

    pub async fn into_bytes(self, waiting: Waiting) -> Result<Vec<u8>> {
        let (header, arrays) = self.laid_out(IN_MEMORY.as_ref())?;
        let sizes = arrays.iter().map(|array| array.count().saturating_mul(array.dtype().size()));
        let mut bytes = allocate(sizes.fold(header.len(), usize::saturating_add))?;
        bytes.extend(header);
        for array in &arrays {
            bytes.extend(array.read_ignoring_skips::<u8>(waiting).await?);
        }
        warn_of_skipped_step(IN_MEMORY.as_ref(), &arrays);
        Ok(bytes)
    }

    /// The header, and the arrays in the order in which they follow it.
    fn laid_out(mut self, path: &Path) -> Result<(Vec<u8>, Vec<Array>)> {
        // The widest first, so that every tensor is aligned for readers that map the file.
        self.arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
        let header = header(&self.arrays, self.metadata)
            .map_err(|reason| format_error(path, format!("cannot save: {reason}")))?;
        Ok((header, self.arrays.into_iter().map(|(_, array)| array).collect()))
    }
}

/// Replaces the file with `header` and the arrays' row-major values.
pub(super) fn write_after(path: &Path, header: &[u8], arrays: &[Array]) -> Result<()> {
    let put =
        |file: &mut File, bytes: &[u8]| file.write_all(bytes).map_err(io_error("write", path));
    atomic_file::replace(path, |file| {
        put(file, header)?;
        arrays.iter().try_for_each(|array| put(file, &array.read_blocking("a save")?))
    })?;
    warn_of_skipped_step(path, arrays);
    Ok(())
}

pub(super) fn warn_of_skipped_step(path: &Path, arrays: &[Array]) {
    if let Some(skipped) = DeferredChecks::merge(arrays.iter().map(Array::checks)).skipped_step() {
        warn(format_args!("{} holds the last good weights: {skipped}", path.display()));
    }
}

/// All that comes before the tensors' data, in a fixed order so that equal saves are equal files.
fn header(
    arrays: &[(String, Array)],
    mut metadata: BTreeMap<String, String>,
) -> Result<Vec<u8>, String> {
    // `transformers` wants to see this format.
    metadata.insert("format".into(), "pt".into());
    let is_c128 = |array: &Array| array.dtype() == DType::C128;
    let marked = arrays.iter().filter(|(_, array)| is_c128(array));
    metadata.extend(marked.map(|(name, _)| (c128_key(name), "true".into())));
    let (mut entries, mut end) = (BTreeMap::from([(METADATA_KEY, json!(metadata))]), 0usize);
    for (name, array) in arrays {
        let (dtype, start) = (elements::element_for(array.dtype()), end);
        end = end.saturating_add(array.count().saturating_mul(array.dtype().size()));
        let shape = [array.shape(), is_c128(array).then_some(2).as_slice()].concat();
        let entry = json!({ "data_offsets": [start, end], "dtype": dtype, "shape": shape });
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

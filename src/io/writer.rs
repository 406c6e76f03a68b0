//! Writing a safetensors file, one tensor at a time.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo};

use super::reader::MAX_HEADER_BYTES;
use super::{DTYPES, format_error, io_error};
use crate::Result;
use crate::tensor::{Array, Doubts, Waiting};

/// The key of a header's free-form text.
const RESERVED_NAME: &str = "__metadata__";

pub(super) fn write(path: &Path, mut arrays: Vec<(String, Array)>) -> Result<()> {
    let failed = io_error("write", path);
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|about| !about.is_file()) {
        return Err(format_error(
            path,
            "cannot save here: this is a folder or a device, not a file",
        ));
    }
    // The widest first, so that every tensor is aligned for readers that map the file.
    arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.dtype().size()));
    let header =
        header(&arrays).map_err(|reason| format_error(path, format!("cannot save: {reason}")))?;

    // Opened by hand, since a temporary file would otherwise be readable by its owner alone.
    let create = |draft: &Path| OpenOptions::new().write(true).create_new(true).open(draft);
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().make_in(folder, create).map_err(&failed)?;
    let file = draft.as_file_mut();
    file.write_all(&header).map_err(&failed)?;
    for (_, array) in &arrays {
        file.write_all(&pollster::block_on(array.read_sound(Waiting::Block))?).map_err(&failed)?;
    }
    existing.map_or(Ok(()), |about| file.set_permissions(about.permissions())).map_err(&failed)?;
    file.sync_all().map_err(&failed)?;
    draft.persist(path).map_err(|refusal| failed(refusal.error))?;

    if let Some(skipped) =
        Doubts::merge(arrays.iter().map(|(_, array)| array.doubts())).skipped_step()
    {
        log::warn!("{} holds the last good weights: {skipped}", path.display());
    }
    Ok(())
}

/// All that comes before the tensors' data.
fn header(arrays: &[(String, Array)]) -> Result<Vec<u8>, String> {
    let (mut names, mut entries, mut end) = (HashSet::new(), Vec::new(), 0usize);
    for (name, array) in arrays {
        if name == RESERVED_NAME {
            return Err(format!("the name {name:?} is reserved"));
        }
        if !names.insert(name) {
            return Err(format!("two tensors are named {name:?}"));
        }
        let &(_, dtype) = DTYPES
            .iter()
            .find(|(dtype, _)| *dtype == array.dtype())
            .expect("every dtype is listed");
        let start = end;
        end = end.saturating_add(array.count() * array.dtype().size());
        entries.push((
            name.clone(),
            TensorInfo { dtype, shape: array.shape().into(), data_offsets: (start, end) },
        ));
    }
    // `transformers` wants to see this format.
    let notes = [("format".into(), "pt".into())].into();
    let metadata = Metadata::new(Some(notes), entries).map_err(|error| error.to_string())?;
    let mut text = serde_json::to_vec(&metadata).map_err(|error| error.to_string())?;
    text.resize(text.len().next_multiple_of(8), b' ');
    if text.len() as u64 > MAX_HEADER_BYTES {
        return Err(format!("the header would be over the limit of {MAX_HEADER_BYTES} bytes"));
    }
    Ok([&(text.len() as u64).to_le_bytes(), &text[..]].concat())
}

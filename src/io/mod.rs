//! Tensors and modules as safetensors files.

mod module;
mod reader;
mod writer;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use safetensors::Dtype;

pub use self::module::Safetensors;
use self::reader::Reader;
use crate::{DType, Device, Error, Result, Tensor};

/// Each dtype, and its name in a file.
const DTYPES: [(DType, Dtype); 8] = [
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

const _: () =
    assert!(cfg!(target_endian = "little"), "files and devices share the host's byte order");

/// Saves named tensors. The file at `path` is replaced only once the new one is whole.
#[track_caller]
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    let mut arrays = Vec::new();
    for (name, tensor) in tensors {
        arrays.push((name.as_ref().to_owned(), tensor.borrow().values("save").clone()));
    }
    writer::write(path.as_ref(), arrays)
}

/// Loads every tensor of a file onto `device`, each with the dtype that it has there.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let reader = Reader::open(path.as_ref())?;
    let load = |name: String| reader.array(&name, device).map(|array| (name, array.into()));
    reader.names().into_iter().map(load).collect()
}

fn io_error(action: &'static str, path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause: Arc::new(cause) }
}

fn format_error(path: &Path, reason: impl Into<String>) -> Error {
    Error::Format { path: path.into(), reason: reason.into() }
}

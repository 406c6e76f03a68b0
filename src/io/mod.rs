//! Weights and checkpoints as safetensors files, and tensors as NumPy's.
//!
//! [`Safetensors`] saves and loads a module, and [`Checkpoint`] a whole run. Loose tensors go by name:
//!
//! ```
//! use tapegrad::{io, prelude::*};
//!
//! let (device, path) = (Device::auto()?, std::env::temp_dir().join("tensors.safetensors"));
//! io::save(&path, [("identity", Tensor::eye(3, &device))])?;
//! assert_eq!(io::load(&path, &device)?["identity"].shape(), [3, 3]);
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod archive;
mod checkpoint;
pub(crate) mod file;
mod fit;
mod floats;
mod module;
mod npy;
mod reader;
mod settings;
mod state;
mod writer;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;

use safetensors::Dtype;

use self::archive::Archive;
pub use self::checkpoint::Checkpoint;
pub(crate) use self::module::save_module;
pub use self::module::{LoadOptions, LoadReport, Safetensors};
pub use self::npy::{load_npy, save_npy};
use self::reader::Reader;
pub use self::state::{StateVisitor, Stateful};
use self::writer::Contents;
pub use crate::error::Misshapen;
use crate::error::block_on;
use crate::tensor::Waiting;
use crate::{DType, Device, Error, Result, Tensor, atomic_file};

/// What errors call bytes that have no path.
const IN_MEMORY: &str = "<bytes>";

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
    contents("save", tensors).write(&atomic_file::through_links(path.as_ref())?)
}

/// The bytes of the file that [`save`] would write.
#[track_caller]
pub fn to_bytes(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<Vec<u8>> {
    let bytes = contents("to_bytes", tensors).into_bytes(Waiting::Block);
    block_on("to_bytes", "use to_bytes_async", bytes)
}

/// [`to_bytes`], without blocking.
#[track_caller]
pub fn to_bytes_async<I, N, T>(
    tensors: I,
) -> impl Future<Output = Result<Vec<u8>>> + Send + use<I, N, T>
where
    I: IntoIterator<Item = (N, T)>,
    N: AsRef<str>,
    T: Borrow<Tensor>,
{
    contents("to_bytes", tensors).into_bytes(Waiting::Yield)
}

#[track_caller]
fn contents(
    op: &str,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Contents {
    let mut arrays = Vec::new();
    for (name, tensor) in tensors {
        arrays.push((name.as_ref().to_owned(), tensor.borrow().values(op).clone()));
    }
    Contents { arrays, metadata: BTreeMap::new() }
}

/// Loads every tensor onto `device`, each with the dtype that it has in its file. `path` is a file,
/// an index of shards, or a Hugging Face folder with either.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    load_all(&Archive::open(path.as_ref())?, device)
}

/// [`load`], from the bytes of one file. It never waits for the device.
pub fn load_bytes(bytes: &[u8], device: &Device) -> Result<BTreeMap<String, Tensor>> {
    load_all(&Reader::of_bytes(bytes)?.into(), device)
}

fn load_all(archive: &Archive, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    archive.entries().map(|(name, entry)| Ok((name.clone(), entry.array(device)?.into()))).collect()
}

/// Fails with the cause unless `path` is something that [`load`] could open.
pub(crate) fn expect_weights(path: &Path) -> Result<()> {
    Archive::open(path).map(drop)
}

/// The float dtype in which the weights at `path` hold the most values.
pub(crate) fn main_dtype(path: &Path) -> Result<Option<DType>> {
    let archive = Archive::open(path)?;
    let count = |&dtype: &DType| -> usize {
        let entries = archive.entries().filter(|(_, entry)| entry.dtype() == Some(dtype));
        entries.map(|(_, entry)| entry.shape().iter().product::<usize>()).sum()
    };
    let floats = DTYPES.into_iter().map(|(dtype, _)| dtype).filter(|dtype| dtype.is_float());
    Ok(floats.max_by_key(count).filter(|dtype| count(dtype) > 0))
}

/// Room for `len` bytes, which a file has asked for.
fn allocate(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let refused = |_| Error::OutOfMemory { requested: len as u64, in_use: 0, budget: None };
    bytes.try_reserve_exact(len).map(|()| bytes).map_err(refused)
}

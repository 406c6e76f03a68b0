//! Weights and checkpoints as safetensors files, the files of PyTorch and NumPy, and logs for TensorBoard.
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
mod elements;
mod entry;
pub(crate) mod file;
mod fit;
pub(crate) mod folder;
mod listing;
mod module;
mod npy;
mod reader;
mod safetensors_header;
mod settings;
mod state;
mod tensorboard;
mod torch;
mod writer;

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use self::archive::Archive;
pub use self::checkpoint::Checkpoint;
use self::entry::Entry;
pub use self::module::{LoadOptions, LoadReport, Safetensors};
pub(crate) use self::module::{Names, load_module, save_module};
pub use self::npy::{load_npy, load_npy_as, save_npy, save_npz};
use self::reader::Reader;
pub use self::state::{StateVisitor, Stateful};
pub use self::tensorboard::SummaryWriter;
use self::writer::Contents;
pub use crate::error::Misshapen;
use crate::error::block_on;
use crate::tensor::Waiting;
use crate::{DType, Device, Error, Result, Tensor, atomic_file};

/// What errors call bytes that have no path.
const IN_MEMORY: &str = "<bytes>";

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

/// [`save`], but a symbolic link at `path` is replaced, not followed.
#[track_caller]
pub(crate) fn save_in_place_of_link(
    path: &Path,
    tensors: impl IntoIterator<Item = (String, Tensor)>,
) -> Result<()> {
    contents("save", tensors).write(path)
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

/// Loads every tensor onto `device`. `path` is a file, an index of shards, or a Hugging Face folder with
/// either. A file is safetensors, NumPy's `.npz`, or what `torch.save` wrote of tensors in plain containers,
/// whose keys are joined by dots. Nothing in a file is ever run.
///
/// Each keeps the dtype that it has in its file. Those that tensors lack are widened exactly: i8, i16 and u16 to
/// i32, u32 and u64 to i64, and floats of eight bits to f32.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    load_all(&Archive::open(path.as_ref())?, None, device)
}

/// [`load`], with all floats converted to `dtype` as they are read, so that f64 can go to a GPU. A value that
/// would overflow is an error. Integers stay as they are.
#[track_caller]
pub fn load_as(
    path: impl AsRef<Path>,
    dtype: DType,
    device: &Device,
) -> Result<BTreeMap<String, Tensor>> {
    expect_float_for("load_as", dtype, device);
    load_all(&Archive::open(path.as_ref())?, Some(dtype), device)
}

/// [`load`], from the bytes of one file. It never waits for the device.
pub fn load_bytes(bytes: &[u8], device: &Device) -> Result<BTreeMap<String, Tensor>> {
    load_all(&Archive::of(Reader::of_bytes(bytes)?), None, device)
}

fn load_all(
    archive: &Archive,
    floats: Option<DType>,
    device: &Device,
) -> Result<BTreeMap<String, Tensor>> {
    let load = |entry: Entry| entry.array(floats, "io::load_as", device).map(Tensor::from);
    archive.entries().map(|(name, entry)| Ok((name.clone(), load(entry)?))).collect()
}

#[track_caller]
fn expect_float_for(op: &str, dtype: DType, device: &Device) {
    check_dtype!(
        dtype.is_float(),
        "{op}: floats and the parts of complex numbers are converted to a float dtype, not {dtype}"
    );
    check_dtype!(device.supports(dtype), "{op}: {device} cannot hold {dtype}");
}

/// Room for `len` bytes, which a file has asked for.
fn allocate(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let refused = |_| Error::OutOfMemory { requested: len as u64, in_use: 0, budget: None };
    bytes.try_reserve_exact(len).map(|()| bytes).map_err(refused)
}

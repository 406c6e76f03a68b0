//! NumPy's `.npy` files, and its zip archives of those.

mod header;

use std::borrow::Borrow;
use std::io::{Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use self::header::Header;
use super::entry::Entry;
use super::listing::{Listing, Stored, Zip, read_error, zip_error};
use super::reader::Reader;
use super::{expect_float_for, file, writer};
use crate::error::{format_error, io_error};
use crate::ir::checked_count;
use crate::tensor::Array;
use crate::warning::warn;
use crate::{DType, Device, Result, Tensor, atomic_file};

/// The most that deflate can compress.
const MAX_DEFLATE_RATIO: u64 = 1032;

/// Saves a tensor for `numpy.load`. NumPy has no bf16, so that is widened to f32. The file at `path`
/// is replaced only once the new one is whole.
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let path = path.as_ref();
    let (header, array) = with_header(path, tensor.values("save_npy"))?;
    writer::write_after(&atomic_file::through_links(path)?, &header, &[array])
}

/// Saves named tensors as `numpy.savez` does, and otherwise as [`save_npy`]. [`load`](super::load) reads them.
#[track_caller]
pub fn save_npz(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    let (path, arrays) = (path.as_ref(), super::contents("save_npz", tensors).arrays);
    let failed = io_error("write", path);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    atomic_file::replace(&atomic_file::through_links(path)?, |file| {
        let mut zip = ZipWriter::new(file);
        for (name, array) in &arrays {
            let (header, array) = with_header(path, array)?;
            let started = zip.start_file(format!("{name}.npy"), options.large_file(true));
            started.map_err(|error| failed(error.into()))?;
            let bytes = array.read_blocking("a save")?;
            zip.write_all(&header).and_then(|()| zip.write_all(&bytes)).map_err(&failed)?;
        }
        zip.finish().map(drop).map_err(|error| failed(error.into()))
    })?;
    writer::warn_of_skipped_step(path, &Vec::from_iter(arrays.into_iter().map(|(_, array)| array)));
    Ok(())
}

fn with_header(path: &Path, array: &Array) -> Result<(Vec<u8>, Array)> {
    let array = if array.dtype() == DType::BF16 { array.widened() } else { array.clone() };
    let header = Header::of(array.dtype(), array.shape()).to_bytes();
    Ok((header.map_err(|reason| format_error(path, reason))?, array))
}

/// Loads what `numpy.save` wrote, in either byte order and either order of axes.
///
/// Integers of a type that tensors lack are widened: i8, i16 and u16 to i32, and u32 and u64 to i64.
/// A GPU has no f64, so use [`load_npy_as`] for those.
pub fn load_npy(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    load(path.as_ref(), None, device)
}

/// [`load_npy`], with floats converted to `dtype` as they are read. Integers stay as they are.
#[track_caller]
pub fn load_npy_as(path: impl AsRef<Path>, dtype: DType, device: &Device) -> Result<Tensor> {
    expect_float_for("load_npy_as", dtype, device);
    load(path.as_ref(), Some(dtype), device)
}

fn load(path: &Path, floats: Option<DType>, device: &Device) -> Result<Tensor> {
    let reader = Reader::open_npy(path)?;
    let entry = Entry::of(&reader, "").expect("its one array");
    entry.array(floats, "io::load_npy_as", device).map(Tensor::from)
}

pub(super) fn list(path: &Path, source: impl Read, len: u64) -> Result<Listing> {
    let refuse = |reason| format_error(path, reason);
    let (header, data_start) = Header::parse(&start_of(path, source)?).map_err(refuse)?;
    let stored = header.stored(data_start).map_err(refuse)?;
    expect_length(&stored, len).map_err(refuse)?;
    Ok(Listing { tensors: [(String::new(), stored)].into(), ..Listing::default() })
}

pub(super) fn list_zip(path: &Path, zip: &mut Zip, file_len: u64) -> Result<Listing> {
    let (mut listing, mut total) = (Listing::default(), 0u64);
    for member in 0..zip.len() {
        let mut file = zip.by_index(member).map_err(zip_error(path))?;
        let (whole_name, len) = (file.name().map_err(zip_error(path))?.into_owned(), file.size());
        let refuse = |reason: String| {
            format_error(path, format!("in {}, {reason}", file::shown(&whole_name.as_str().into())))
        };
        let Some(name) = whole_name.strip_suffix(".npy") else {
            return Err(refuse(
                "this zip archive has what neither numpy.savez nor torch.save writes; unpack it"
                    .into(),
            ));
        };
        total = total.saturating_add(len);
        if total / MAX_DEFLATE_RATIO > file_len {
            return Err(refuse(format!("it claims {len} bytes, which the archive cannot hold")));
        }
        let (header, data_start) = Header::parse(&start_of(path, &mut file)?).map_err(refuse)?;
        match header.stored(data_start) {
            // Names of classes, for example, need not keep the numbers beside them from loading.
            Err(reason) => warn(format_args!("{}; it is left out", refuse(reason))),
            Ok(stored) => {
                expect_length(&stored, len).map_err(refuse)?;
                listing.tensors.insert(name.into(), Stored { member, ..stored });
            }
        }
    }
    match zip.has_duplicate_names() {
        true => Err(format_error(path, "two of its arrays have one name")),
        false => Ok(listing),
    }
}

fn start_of(path: &Path, source: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(header::MAX_BYTES as u64).read_to_end(&mut start).map_err(read_error(path))?;
    Ok(start)
}

fn expect_length(stored: &Stored, len: u64) -> Result<(), String> {
    match stored.start.saturating_add(stored.span() as u64) {
        _ if checked_count(&stored.shape).is_none() => {
            Err(format!("its shape {:?} is too large", stored.shape))
        }
        end if end > len => Err(format!("the file is truncated: it has {len} bytes of {end}")),
        end if end < len => Err(format!("{} bytes follow the array", len - end)),
        _ => Ok(()),
    }
}

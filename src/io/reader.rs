//! A file of named tensors: safetensors, a state dict of PyTorch, or NumPy's `.npz`.

use std::cell::RefCell;
use std::io::{self, Cursor, Read, SeekFrom};
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use super::listing::{Listing, Source, Stored, Zip, read_error, zip_error};
use super::{IN_MEMORY, file, npy, safetensors_header, torch};
use crate::Result;
use crate::error::{format_error, io_error};

/// Enough of a file's start to tell its format.
const START_BYTES: u64 = 64;
/// A tensor is read in pieces of this size.
pub(super) const PIECE_BYTES: usize = 1 << 18;

enum Storage<'a> {
    Plain(Box<dyn Source + 'a>),
    Zip(Zip<'a>),
}

pub(super) struct Reader<'a> {
    pub path: PathBuf,
    pub listing: Listing,
    storage: RefCell<Storage<'a>>,
}

impl<'s> Reader<'s> {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, len) = file::open(path)?;
        Self::new(path, Box::new(file), len)
    }

    pub fn of_bytes(bytes: &'s [u8]) -> Result<Self> {
        Self::new(IN_MEMORY.as_ref(), Box::new(Cursor::new(bytes)), bytes.len() as u64)
    }

    /// Its one array has the empty name.
    pub fn open_npy(path: &Path) -> Result<Self> {
        let (mut file, len) = file::open(path)?;
        let listing = npy::list(path, &mut file, len)?;
        Ok(Self { path: path.into(), listing, storage: Storage::Plain(Box::new(file)).into() })
    }

    /// The contents decide the format, whatever the name.
    fn new(path: &Path, mut source: Box<dyn Source + 's>, len: u64) -> Result<Self> {
        let mut start = Vec::new();
        source
            .by_ref()
            .take(START_BYTES)
            .read_to_end(&mut start)
            .map_err(io_error("read", path))?;
        let (listing, storage) = match safetensors_header::length(&start) {
            Some(header @ ..=safetensors_header::MAX_BYTES) => {
                (safetensors_header::list(path, &mut source, header, len)?, Storage::Plain(source))
            }
            _ if start.starts_with(b"PK") => {
                let mut zip = ZipArchive::new(source).map_err(zip_error(path))?;
                match torch::list_zip(path, &mut zip, len)? {
                    Some(listing) => (listing, Storage::Plain(zip.into_inner())),
                    None => (npy::list_zip(path, &mut zip, len)?, Storage::Zip(zip)),
                }
            }
            _ if torch::is_legacy(&start) => {
                (torch::list_legacy(path, &mut source, len)?, Storage::Plain(source))
            }
            header => {
                return Err(format_error(path, describe_wrong_format(&start, header.is_some())));
            }
        };
        Ok(Self { path: path.into(), listing, storage: storage.into() })
    }

    /// Gives `take` the bytes of a tensor's [span](Stored::span), in pieces of whole elements.
    pub fn read(
        &self,
        stored: &Stored,
        mut take: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let (failed, span, mut piece) = (read_error(&self.path), stored.span(), Vec::new());
        let mut read_from = |source: &mut dyn Read| {
            (0..span).step_by(PIECE_BYTES).try_for_each(|at| {
                piece.resize(PIECE_BYTES.min(span - at), 0);
                source.read_exact(&mut piece).map_err(&failed)?;
                take(&mut piece)
            })
        };
        match &mut *self.storage.borrow_mut() {
            Storage::Plain(source) => {
                source.seek(SeekFrom::Start(stored.start)).map_err(&failed)?;
                read_from(source)
            }
            Storage::Zip(zip) => {
                let mut member = zip.by_index(stored.member).map_err(zip_error(&self.path))?;
                io::copy(&mut member.by_ref().take(stored.start), &mut io::sink())
                    .map_err(&failed)?;
                read_from(&mut member)?;
                // The read that finds its end compares its checksum.
                match member.read(&mut [0]).map_err(&failed)? {
                    0 => Ok(()),
                    _ => Err(failed(io::Error::other("a member is longer than it claims"))),
                }
            }
        }
    }
}

fn describe_wrong_format(start: &[u8], has_header: bool) -> String {
    match file::sniff_format(start) {
        _ if start.is_empty() => "the file is empty".into(),
        _ if start.len() <= safetensors_header::LENGTH_BYTES as usize => {
            format!("the file is truncated: it has {} bytes", start.len())
        }
        Some(what) => format!("this is not a safetensors file, but {what}"),
        None if has_header => {
            let limit = safetensors_header::MAX_BYTES;
            format!("its header claims to be over the limit of {limit} bytes")
        }
        None => "this is not a safetensors file, a state dict of PyTorch or a .npz".into(),
    }
}

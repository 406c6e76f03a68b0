//! Reading a safetensors file, one tensor at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::tensor::{Metadata, TensorInfo};

use super::{DTYPES, IN_MEMORY, allocate, file, floats};
use crate::error::{format_error, io_error};
use crate::ir::checked_count;
use crate::tensor::Array;
use crate::{DType, Device, Error, Result};

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// A file starts with its header's length, as a u64.
const LENGTH_BYTES: u64 = 8;
/// A tensor is read and converted in pieces of this size.
const PIECE_BYTES: usize = 1 << 18;

enum Storage<'a> {
    File(File),
    Bytes(&'a [u8]),
}

impl Storage<'_> {
    /// Fills `target` from the byte `start`, which the caller has checked against the length.
    fn read_at(&self, start: u64, target: &mut [u8]) -> io::Result<()> {
        match self {
            Self::File(file) => {
                let mut file: &File = file;
                file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(target))
            }
            Self::Bytes(bytes) => (&bytes[start as usize..]).read_exact(target),
        }
    }
}

pub(super) struct Reader<'a> {
    pub path: PathBuf,
    storage: Storage<'a>,
    header: Metadata,
    data_start: u64,
}

impl<'s> Reader<'s> {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, len) = file::open(path)?;
        Self::new(path, Storage::File(file), len)
    }

    pub fn of_bytes(bytes: &'s [u8]) -> Result<Self> {
        Self::new(IN_MEMORY.as_ref(), Storage::Bytes(bytes), bytes.len() as u64)
    }

    /// Reads the header, and checks it against the file's length before anything is allocated.
    fn new(path: &Path, storage: Storage<'s>, file_len: u64) -> Result<Self> {
        let (failed, mut start) = (io_error("read", path), vec![0; file_len.min(64) as usize]);
        storage.read_at(0, &mut start).map_err(&failed)?;
        let header_len = start.first_chunk().map(|&word| u64::from_le_bytes(word));
        let rest = start.get(LENGTH_BYTES as usize..).unwrap_or_default();
        let has_header = rest.trim_ascii_start().starts_with(b"{");
        let Some(header_len) = header_len.filter(|&len| has_header && len <= MAX_HEADER_BYTES)
        else {
            return Err(format_error(path, describe_wrong_format(&start, has_header)));
        };
        let data_start = LENGTH_BYTES + header_len;
        let cut_short = |needed: u64| {
            let reason = format!("the file is truncated: it has {file_len} bytes of {needed}");
            format_error(path, reason)
        };
        if data_start > file_len {
            return Err(cut_short(data_start));
        }

        let mut text = allocate(header_len as usize)?;
        text.resize(header_len as usize, 0);
        storage.read_at(LENGTH_BYTES, &mut text).map_err(&failed)?;
        let header: Metadata = serde_json::from_slice(&text).map_err(|error| {
            let reason = format!("the header is invalid: {}", error.to_string().escape_debug());
            format_error(path, reason)
        })?;
        match data_start.saturating_add(header.data_len() as u64) {
            end if end > file_len => Err(cut_short(end)),
            end if end < file_len => {
                Err(format_error(path, format!("{} bytes follow the last tensor", file_len - end)))
            }
            _ => Ok(Self { path: path.into(), storage, header, data_start }),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn metadata(&self) -> BTreeMap<&str, &str> {
        self.header.metadata().iter().flatten().map(|(key, value)| (&**key, &**value)).collect()
    }

    pub fn entry<'a>(&'a self, name: &'a str) -> Option<Entry<'a>> {
        self.header.info(name).map(|info| Entry { reader: self, name, info })
    }
}

/// One tensor of a file.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    reader: &'a Reader<'a>,
    pub name: &'a str,
    info: &'a TensorInfo,
}

impl Entry<'_> {
    pub fn shape(&self) -> &[usize] {
        &self.info.shape
    }

    /// An entry of its file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.reader.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// The tensor as it is stored.
    pub fn array(&self, device: &Device) -> Result<Array> {
        let Some(dtype) = self.dtype().filter(|&dtype| device.supports(dtype)) else {
            return Err(self.refuse(format!("is {}, which {device} cannot hold", self.info.dtype)));
        };
        self.upload(&self.bytes_for(dtype, device)?, dtype, device)
    }

    /// The values as `dtype`, to which floats of any width are converted.
    pub fn bytes_for(&self, dtype: DType, device: &Device) -> Result<Vec<u8>> {
        let converts = |stored: &DType| *stored == dtype || stored.is_float() && dtype.is_float();
        let Some(stored) = self.dtype().filter(converts) else {
            let needed =
                if dtype.is_float() { "F16, BF16, F32 or F64" } else { &dtype.to_string() };
            return Err(self.refuse(format!("is {}, but must be {needed}", self.info.dtype)));
        };
        let (start, end) = self.info.data_offsets;
        let (len, limit) =
            (((end - start) / stored.size()).saturating_mul(dtype.size()), device.max_bytes());
        if len > limit {
            return Err(self.refuse(format!(
                "takes {len} bytes as {dtype}, which is over the limit of {limit} bytes for one \
                 tensor on {device}; use another device, such as the CPU"
            )));
        }
        let Reader { path, storage, data_start, .. } = self.reader;
        let (mut bytes, mut piece) = (allocate(len)?, vec![0; PIECE_BYTES.min(end - start)]);
        for at in (start..end).step_by(PIECE_BYTES) {
            let piece = &mut piece[..PIECE_BYTES.min(end - at)];
            storage.read_at(data_start + at as u64, piece).map_err(io_error("read", path))?;
            match stored {
                DType::Bool => bytes.extend(piece.iter().map(|&byte| u8::from(byte != 0))),
                _ if stored == dtype => bytes.extend_from_slice(piece),
                _ => floats::convert(piece, stored, dtype, &mut bytes).map_err(|value| {
                    self.refuse(format!("holds {value:e}, which is too large for {dtype}"))
                })?,
            }
        }
        Ok(bytes)
    }

    pub fn upload(&self, bytes: &[u8], dtype: DType, device: &Device) -> Result<Array> {
        let shape = self.shape();
        checked_count(shape)
            .ok_or_else(|| self.refuse(format!("has shape {shape:?}, which is too large")))?;
        let array = Array::from_bytes(bytes, dtype, shape, device);
        array.known_fault().map(|()| array)
    }

    pub fn refuse(&self, reason: String) -> Error {
        format_error(&self.reader.path, format!("tensor {:?} {reason}", self.name))
    }

    pub fn dtype(&self) -> Option<DType> {
        DTYPES.iter().find(|(_, in_file)| *in_file == self.info.dtype).map(|&(dtype, _)| dtype)
    }
}

fn describe_wrong_format(start: &[u8], has_header: bool) -> String {
    match file::sniff_format(start) {
        _ if start.is_empty() => "the file is empty".into(),
        _ if start.len() <= LENGTH_BYTES as usize => {
            format!("the file is truncated: it has {} bytes", start.len())
        }
        Some(what) => format!("this is not a safetensors file, but {what}"),
        None if has_header => {
            format!("its header claims to be over the limit of {MAX_HEADER_BYTES} bytes")
        }
        None => "this is not a safetensors file".into(),
    }
}

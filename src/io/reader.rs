//! Reading a safetensors file, one tensor at a time.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{DTYPES, format_error, io_error};
use crate::ir::checked_count;
use crate::tensor::Array;
use crate::{DType, Device, Error, Result};

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// A file starts with its header's length, as a u64.
const LENGTH_BYTES: u64 = 8;

/// How other files that get mistaken for weights begin.
const IMPOSTORS: [(&[u8], &str); 8] = [
    (b"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the real file"),
    (b"<", "an HTML or XML page; the download probably failed"),
    (b"{", "JSON text"),
    (
        b"PK\x03\x04",
        "a zip archive, as torch.save writes; convert it with safetensors.torch.save_file",
    ),
    (b"\x80", "a Python pickle; convert it with safetensors.torch.save_file"),
    (b"GGUF", "a GGUF file"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x1f\x8b", "compressed with gzip; unpack it first"),
];

pub(super) struct Reader<'a> {
    path: &'a Path,
    file: File,
    header: Metadata,
    data_start: u64,
}

impl<'a> Reader<'a> {
    /// Reads the header, and checks it against the file's length before anything is allocated.
    pub fn open(path: &'a Path) -> Result<Self> {
        let failed = io_error("read", path);
        // Opening a pipe would block.
        let about = path.metadata().map_err(&failed)?;
        if !about.is_file() {
            return Err(format_error(
                path,
                if about.is_dir() { "this is a folder" } else { "this is not a regular file" },
            ));
        }
        let (mut file, file_len) = (File::open(path).map_err(&failed)?, about.len());
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start).map_err(&failed)?;
        let header_len = start.first_chunk().map(|&word| u64::from_le_bytes(word));
        let has_header = start
            .get(LENGTH_BYTES as usize..)
            .is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
        let Some(header_len) = header_len.filter(|&len| has_header && len <= MAX_HEADER_BYTES)
        else {
            return Err(format_error(path, describe_impostor(&start, has_header)));
        };
        let data_start = LENGTH_BYTES + header_len;
        let cut_short = |needed: u64| {
            format_error(
                path,
                format!("the file is truncated: it has {file_len} bytes of {needed}"),
            )
        };
        if data_start > file_len {
            return Err(cut_short(data_start));
        }

        let mut text = vec![0; header_len as usize];
        file.seek(SeekFrom::Start(LENGTH_BYTES))
            .and_then(|_| file.read_exact(&mut text))
            .map_err(&failed)?;
        let header: Metadata = serde_json::from_slice(&text).map_err(|error| {
            format_error(
                path,
                format!("the header is invalid: {}", error.to_string().escape_debug()),
            )
        })?;
        match data_start.saturating_add(header.data_len() as u64) {
            end if end > file_len => Err(cut_short(end)),
            end if end < file_len => {
                Err(format_error(path, format!("{} bytes follow the last tensor", file_len - end)))
            }
            _ => Ok(Self { path, file, header, data_start }),
        }
    }

    /// In the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| &info.shape[..])
    }

    /// The tensor as it is stored.
    pub fn array(&self, name: &str, device: &Device) -> Result<Array> {
        let stored = self.info(name).dtype;
        let dtype =
            DTYPES.iter().find(|&&(dtype, in_file)| in_file == stored && device.supports(dtype));
        let &(dtype, _) = dtype
            .ok_or_else(|| self.refuse(name, format!("is {stored}, which {device} cannot hold")))?;
        let mut bytes = self.bytes(name)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        self.upload(name, &bytes, dtype, device)
    }

    /// The bytes of a float tensor of any width, converted to `dtype`.
    pub fn floats(&self, name: &str, dtype: DType) -> Result<Vec<u8>> {
        fn decode<const N: usize>(
            bytes: &[u8],
            value: fn([u8; N]) -> f64,
        ) -> Box<dyn Iterator<Item = f64> + '_> {
            Box::new(bytes.as_chunks().0.iter().copied().map(value))
        }
        let (stored, bytes) = (self.info(name).dtype, self.bytes(name)?);
        if DTYPES.contains(&(dtype, stored)) {
            return Ok(bytes);
        }
        let values = match stored {
            Dtype::F16 => decode(&bytes, |word| f16::from_le_bytes(word).into()),
            Dtype::BF16 => decode(&bytes, |word| bf16::from_le_bytes(word).into()),
            Dtype::F32 => decode(&bytes, |word| f32::from_le_bytes(word).into()),
            Dtype::F64 => decode(&bytes, f64::from_le_bytes),
            _ => {
                return Err(self.refuse(
                    name,
                    format!("is {stored}, but a parameter needs F16, BF16, F32 or F64"),
                ));
            }
        };
        let mut converted = Vec::new();
        for value in values {
            if !dtype.holds(value.into()) {
                return Err(
                    self.refuse(name, format!("holds {value:e}, which is too large for {dtype}"))
                );
            }
            match dtype {
                DType::F16 => converted.extend(f16::from_f32(value as f32).to_le_bytes()),
                DType::BF16 => converted.extend(bf16::from_f32(value as f32).to_le_bytes()),
                DType::F32 => converted.extend((value as f32).to_le_bytes()),
                _ => converted.extend(value.to_le_bytes()),
            }
        }
        Ok(converted)
    }

    pub fn upload(&self, name: &str, bytes: &[u8], dtype: DType, device: &Device) -> Result<Array> {
        let shape = &self.info(name).shape;
        checked_count(shape)
            .ok_or_else(|| self.refuse(name, format!("has shape {shape:?}, which is too large")))?;
        let array = Array::from_bytes(bytes, dtype, shape, device);
        array.known_fault().map(|()| array)
    }

    pub fn refuse(&self, name: &str, reason: String) -> Error {
        format_error(self.path, format!("tensor {name:?} {reason}"))
    }

    fn info(&self, name: &str) -> &TensorInfo {
        self.header.info(name).expect("a name from this header")
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let ((start, end), mut file) = (self.info(name).data_offsets, &self.file);
        let refused = |()| Error::OutOfMemory { requested: (end - start) as u64, in_use: 0 };
        let mut bytes = bytemuck::try_zeroed_vec(end - start).map_err(refused)?;
        let read = file
            .seek(SeekFrom::Start(self.data_start + start as u64))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(io_error("read", self.path))
    }
}

fn describe_impostor(start: &[u8], has_header: bool) -> String {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    match IMPOSTORS.iter().find(|(magic, _)| text.starts_with(magic)) {
        _ if start.is_empty() => "the file is empty".into(),
        _ if start.len() <= LENGTH_BYTES as usize => {
            format!("the file is truncated: it has {} bytes", start.len())
        }
        Some((_, what)) => format!("this is not a safetensors file, but {what}"),
        None if has_header => {
            format!("its header claims to be over the limit of {MAX_HEADER_BYTES} bytes")
        }
        None => "this is not a safetensors file".into(),
    }
}

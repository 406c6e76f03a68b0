//! NumPy's `.npy` files.

mod header;

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use self::header::Header;
use super::{allocate, file, writer};
use crate::error::{format_error, io_error};
use crate::ir::checked_count;
use crate::tensor::Array;
use crate::{DType, Device, Result, Tensor, atomic_file};

/// Saves a tensor for `numpy.load`. NumPy has no bf16, so that is widened to f32. The file at `path`
/// is replaced only once the new one is whole.
#[track_caller]
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let (path, array) = (path.as_ref(), tensor.values("save_npy"));
    let array = if array.dtype() == DType::BF16 { array.widened() } else { array.clone() };
    let element = match array.dtype() {
        DType::Bool => "|b1".into(),
        DType::U8 => "|u1".into(),
        dtype => format!("<{}{}", if dtype.is_float() { 'f' } else { 'i' }, dtype.size()),
    };
    let header = Header { element, is_fortran: false, shape: array.shape().to_vec() };
    let header = header.to_bytes().map_err(|reason| format_error(path, reason))?;
    writer::write_after(&atomic_file::through_links(path)?, &header, &[array])
}

/// Loads what `numpy.save` wrote, in either byte order and either order of axes.
///
/// Integers of a type that tensors lack are widened: i8, i16 and u16 to i32, and u32 and u64 to i64.
/// A GPU has no f64, so load those on the CPU, and convert them with `to_dtype`.
pub fn load_npy(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let (path, failed) = (path.as_ref(), io_error("read", path.as_ref()));
    let refuse = |reason: String| format_error(path, reason);
    let (mut file, file_len) = file::open(path)?;
    let mut start = Vec::new();
    (&file).take(header::MAX_BYTES as u64).read_to_end(&mut start).map_err(&failed)?;
    let (header, data_start) = Header::parse(&start).map_err(refuse)?;
    let (Header { element, is_fortran, mut shape }, data_start) = (header, data_start as u64);

    let Some(element @ Element { dtype, size, .. }) = Element::named(&element) else {
        let name = String::from_iter(element.escape_debug().take(80));
        return Err(refuse(format!("a tensor cannot hold its elements, '{name}'")));
    };
    if !device.supports(dtype) {
        let hint = "load it on the CPU, and convert it with to_dtype";
        return Err(refuse(format!("it holds {dtype}, which {device} cannot; {hint}")));
    }
    let Some(len) = checked_count(&shape).and_then(|count| count.checked_mul(size)) else {
        return Err(refuse(format!("its shape {shape:?} is too large")));
    };
    let end = data_start.saturating_add(len as u64);
    if end > file_len {
        return Err(refuse(format!("the file is truncated: it has {file_len} bytes of {end}")));
    } else if end < file_len {
        return Err(refuse(format!("{} bytes follow the array", file_len - end)));
    }

    let mut bytes = allocate(len)?;
    file.seek(SeekFrom::Start(data_start)).map_err(&failed)?;
    file.take(len as u64).read_to_end(&mut bytes).map_err(&failed)?;
    if bytes.len() < len {
        return Err(failed(std::io::ErrorKind::UnexpectedEof.into()));
    }
    let bytes = element.in_our_form(bytes).map_err(refuse)?;
    let mut order = Vec::from_iter(0..shape.len());
    if is_fortran {
        shape.reverse();
        order.reverse();
    }
    let array = Array::from_bytes(&bytes, dtype, &shape, device);
    array.known_fault().map(|()| array.permute(&order).into())
}

/// How a file stores a value, and the dtype that it loads as.
#[derive(Clone, Copy)]
struct Element {
    is_big_endian: bool,
    kind: u8,
    size: usize,
    dtype: DType,
}

impl Element {
    fn named(name: &str) -> Option<Self> {
        let &[order @ (b'<' | b'>' | b'|' | b'='), kind, digit] = name.as_bytes() else {
            return None;
        };
        let size = char::from(digit).to_digit(10)? as usize;
        let dtype = match (kind, size) {
            (b'b', 1) => DType::Bool,
            (b'u', 1) => DType::U8,
            (b'i', 1 | 2 | 4) | (b'u', 2) => DType::I32,
            (b'i', 8) | (b'u', 4 | 8) => DType::I64,
            (b'f', 2) => DType::F16,
            (b'f', 4) => DType::F32,
            (b'f', 8) => DType::F64,
            _ => return None,
        };
        Some(Self { is_big_endian: order == b'>', kind, size, dtype })
    }

    fn in_our_form(self, mut bytes: Vec<u8>) -> Result<Vec<u8>, String> {
        let Self { is_big_endian, kind, size, dtype } = self;
        let has_top_bit = |element: &[u8]| element[size - 1] >= 0x80;
        if is_big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if (kind, size) == (b'u', 8) && bytes.chunks_exact(size).any(has_top_bit) {
            return Err("it holds a u64 that is too large for i64".into());
        }
        if size == dtype.size() {
            return Ok(bytes);
        }
        let mut wide =
            allocate(bytes.len() / size * dtype.size()).map_err(|error| error.to_string())?;
        for element in bytes.chunks_exact(size) {
            let sign = if kind == b'i' && has_top_bit(element) { 0xff } else { 0 };
            wide.extend(element.iter().copied().chain(std::iter::repeat(sign)).take(dtype.size()));
        }
        Ok(wide)
    }
}

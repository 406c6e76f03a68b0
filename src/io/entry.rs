//! One tensor of a file, on its way to a device.

use super::listing::Stored;
use super::reader::{PIECE_BYTES, Reader};
use super::{allocate, elements};
use crate::error::format_error;
use crate::ir::checked_count;
use crate::tensor::Array;
use crate::{DType, Device, Error, Result};

pub(super) struct Entry<'a, 's> {
    reader: &'a Reader<'s>,
    pub name: &'a str,
    stored: &'a Stored,
}

impl<'a, 's> Entry<'a, 's> {
    pub fn of(reader: &'a Reader<'s>, name: &'a str) -> Option<Self> {
        reader.listing.tensors.get(name).map(|stored| Self { reader, name, stored })
    }

    pub fn shape(&self) -> &'a [usize] {
        &self.stored.shape
    }

    /// The one that holds its values exactly.
    pub fn dtype(&self) -> Option<DType> {
        self.stored.element.dtype()
    }

    /// An entry of its file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.reader.listing.metadata.get(key).map(String::as_str)
    }

    /// The tensor in its own dtype or, if that is a float, in any that `floats` gives. `converter` is the
    /// public function that gives one.
    pub fn array(&self, floats: Option<DType>, converter: &str, device: &Device) -> Result<Array> {
        let element = self.stored.element;
        let own = self
            .dtype()
            .ok_or_else(|| self.refuse(format!("is {element}, which no tensor can hold")))?;
        let dtype = floats.map_or(own, |floats| own.with_floats_as(floats));
        if !device.supports(dtype) {
            return Err(self.refuse(format!(
                "is {element}, which {device} cannot hold; convert it with {converter}, or load it on the CPU"
            )));
        }
        self.upload(&self.bytes_for(dtype, device)?, dtype, device)
    }

    /// The values as `dtype`, to which floats of any width are converted.
    pub fn bytes_for(&self, dtype: DType, device: &Device) -> Result<Vec<u8>> {
        self.expect_convertible(dtype)?;
        let (len, limit) = (self.stored.count().saturating_mul(dtype.size()), device.max_bytes());
        if len > limit {
            return Err(self.refuse(format!(
                "takes {len} bytes as {dtype}, which is over the limit of {limit} bytes for one \
                 tensor on {device}; use another device, such as the CPU"
            )));
        }
        let mut bytes = allocate(len)?;
        self.read(dtype, |piece| bytes.extend_from_slice(piece))?;
        Ok(bytes)
    }

    /// Whether [`bytes_for`](Self::bytes_for) would give `bytes`. It needs no room for them.
    pub fn equals(&self, bytes: &[u8], dtype: DType) -> Result<bool> {
        self.expect_convertible(dtype)?;
        let mut rest = Some(bytes);
        self.read(dtype, |piece| rest = rest.and_then(|rest| rest.strip_prefix(piece)))?;
        Ok(rest.is_some_and(<[u8]>::is_empty))
    }

    pub fn upload(&self, bytes: &[u8], dtype: DType, device: &Device) -> Result<Array> {
        let shape = self.shape();
        checked_count(shape)
            .ok_or_else(|| self.refuse(format!("has shape {shape:?}, which is too large")))?;
        let array = Array::from_bytes(bytes, dtype, shape, device);
        array.known_fault().map(|()| array)
    }

    pub fn refuse(&self, reason: String) -> Error {
        let subject =
            if self.name.is_empty() { "it".into() } else { format!("tensor {:?}", self.name) };
        format_error(&self.reader.path, format!("{subject} {reason}"))
    }

    fn expect_convertible(&self, dtype: DType) -> Result<()> {
        if self
            .dtype()
            .is_some_and(|own| own == dtype || own.is_inexact() && own.kind() == dtype.kind())
        {
            return Ok(());
        }
        let needed = if dtype.is_float() { "floats" } else { &dtype.to_string() };
        Err(self.refuse(format!("is {}, but must be {needed}", self.stored.element)))
    }

    /// Gives `take` the row-major values, in pieces.
    fn read(&self, dtype: DType, mut take: impl FnMut(&[u8])) -> Result<()> {
        let Stored { element, is_big_endian, shape, strides, .. } = self.stored;
        let size = element.size();
        let mut convert = |piece: &mut Vec<u8>| {
            if *is_big_endian {
                piece.chunks_exact_mut(element.part_size()).for_each(<[u8]>::reverse);
            }
            let too_large = |value| format!("holds {value:e}, which is too large for {dtype}");
            elements::convert(piece, element.part, dtype.to_real())
                .map_err(|value| self.refuse(too_large(value)))?;
            take(piece);
            Ok(())
        };
        let Some(strides) = strides else { return self.reader.read(self.stored, convert) };

        let mut span = allocate(self.stored.span())?;
        self.reader.read(self.stored, |piece| {
            span.append(piece);
            Ok(())
        })?;
        let (mut offsets, mut piece) = (offsets(shape, strides), Vec::new());
        (0..self.stored.count()).step_by(PIECE_BYTES / size).try_for_each(|_| {
            piece.clear();
            let places = offsets.by_ref().take(PIECE_BYTES / size);
            places.for_each(|place| piece.extend_from_slice(&span[place * size..][..size]));
            convert(&mut piece)
        })
    }
}

/// Those of a view's elements, in row-major order. The view is not empty.
fn offsets(shape: &[usize], strides: &[usize]) -> impl Iterator<Item = usize> {
    let mut index = vec![0; shape.len()];
    std::iter::successors(Some(0), move |&(mut offset)| {
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                return Some(offset + strides[axis]);
            }
            offset -= std::mem::take(&mut index[axis]) * strides[axis];
        }
        None
    })
}

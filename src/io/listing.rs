//! Where a file keeps its tensors, whatever its format.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::path::Path;

use zip::ZipArchive;
use zip::result::ZipError;

use super::elements::ElementType;
use crate::Error;
use crate::error::{format_error, io_error};

/// A file, or bytes in memory.
pub(super) trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

pub(super) type Zip<'a> = ZipArchive<Box<dyn Source + 'a>>;

/// A format's parser makes one once it has checked every place against the file's length.
#[derive(Default)]
pub(super) struct Listing {
    pub tensors: BTreeMap<String, Stored>,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stored {
    pub element: ElementType,
    pub is_big_endian: bool,
    pub shape: Vec<usize>,
    /// In elements. Without them the values are row-major.
    pub strides: Option<Vec<usize>>,
    /// Which member of a `.npz` holds it.
    pub member: usize,
    /// Its first byte, in that member or else in the file.
    pub start: u64,
}

impl Stored {
    pub fn row_major(element: ElementType, shape: Vec<usize>, start: u64) -> Self {
        Self { element, is_big_endian: false, shape, strides: None, member: 0, start }
    }

    /// Keeps `strides` only if they are not the row-major ones.
    pub fn strided(self, strides: Vec<usize>) -> Self {
        let mut next = 1usize;
        let is_row_major = self.shape.iter().zip(&strides).rev().all(|(&size, &stride)| {
            let expected = next;
            next = expected.saturating_mul(size);
            size == 1 || stride == expected
        });
        Self { strides: (!is_row_major && self.count() > 0).then_some(strides), ..self }
    }

    /// It saturates.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| size.saturating_mul(count))
    }

    /// The bytes from its first value to the end of its last. It saturates.
    pub fn span(&self) -> usize {
        let elements = self.strides.as_ref().map_or(self.count(), |strides| {
            let steps = self.shape.iter().zip(strides);
            steps.fold(1, |sum, (size, &stride)| {
                (size - 1).saturating_mul(stride).saturating_add(sum)
            })
        });
        elements.saturating_mul(self.element.size())
    }
}

pub(super) fn zip_error(path: &Path) -> impl Fn(ZipError) -> Error {
    move |error| match error {
        ZipError::Io(cause) => read_error(path)(cause),
        other => damaged_zip(path, other),
    }
}

/// For reads that may pass through a zip archive, which reports damage as the system does a failure.
pub(super) fn read_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => format_error(path, "the file is truncated"),
        _ if cause.raw_os_error().is_none() => damaged_zip(path, cause),
        _ => io_error("read", path)(cause),
    }
}

fn damaged_zip(path: &Path, cause: impl ToString) -> Error {
    let cause = cause.to_string();
    format_error(
        path,
        format!("this zip archive is truncated or damaged: {}", cause.escape_debug()),
    )
}

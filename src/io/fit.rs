//! Matching a file's tensors with the values that they replace.

use std::collections::HashSet;
use std::fmt::Write;

use super::archive::Archive;
use super::entry::Entry;
use crate::error::format_error;
use crate::module::{Setting, Stored, settings, snapshot, stored_values};
use crate::tensor::Array;
use crate::{Error, Module, Param, Result};

/// A value to load: any of its names will do, and it gets the shape, dtype and device of `like`.
pub(super) struct Wanted {
    pub names: Vec<String>,
    pub like: Array,
    pub settings: Vec<Setting>,
}

/// How the names and shapes differ.
#[derive(Default)]
pub(super) struct Mismatches {
    pub missing: Vec<String>,
    pub unused: Vec<String>,
    pub misshapen: Vec<super::Misshapen>,
}

impl Mismatches {
    pub fn between(archive: &Archive, wanted: &[Wanted]) -> Result<Self> {
        let (mut known, mut mismatches) = (HashSet::new(), Self::default());
        for Wanted { names, like, .. } in wanted {
            if names.iter().all(|name| archive.entry(name).is_none()) {
                mismatches.missing.push(names[0].clone());
            }
            for name in names {
                if !known.insert(name) {
                    let reason = format!("cannot load: two values are named {name:?}");
                    return Err(format_error(&archive.path, reason));
                }
                if let Some(entry) = archive.entry(name).filter(|own| own.shape() != like.shape()) {
                    mismatches.misshapen.push(super::Misshapen {
                        name: name.clone(),
                        module: like.shape().into(),
                        file: entry.shape().into(),
                    });
                }
            }
        }
        let names = archive.entries().map(|(name, _)| name);
        mismatches.unused = names.filter(|name| !known.contains(name)).cloned().collect();
        Ok(mismatches)
    }

    /// The options under which the rest of the file would load.
    pub fn options_that_excuse(&self) -> String {
        let mut options = String::from("LoadOptions::new()");
        if !self.misshapen.is_empty() {
            let names = Vec::from_iter(self.misshapen.iter().map(|own| &own.name));
            _ = write!(options, ".skip(|name| {names:?}.contains(&name))");
        }
        if !self.misshapen.is_empty() || !self.missing.is_empty() {
            options += ".allow_missing(true)";
        }
        if !self.unused.is_empty() {
            options += ".allow_unused(true)";
        }
        options
    }

    /// `remedy` says what the caller can do about them, if anything.
    pub fn expect_none(self, archive: &Archive, remedy: Option<String>) -> Result<()> {
        let Self { missing, unused, misshapen } = self;
        if missing.is_empty() && unused.is_empty() && misshapen.is_empty() {
            return Ok(());
        }
        let remedy = remedy.map(|remedy| format!(". {remedy}").into()).unwrap_or_default();
        Err(Error::Mismatch { path: archive.path.clone(), missing, unused, misshapen, remedy })
    }
}

impl Wanted {
    /// The parameters and buffers of `module`, and their values at one moment.
    pub fn all_of(module: &(impl Module + ?Sized)) -> (Vec<Param>, Vec<Self>) {
        let (stored, mut settings) = (stored_values(module), settings(module));
        let arrays = snapshot(stored.iter().map(|own| &own.param));
        let want = |(Stored { names, param, .. }, like)| {
            let settings = settings.remove(&param.id()).unwrap_or_default();
            (param, Self { names, like, settings })
        };
        stored.into_iter().zip(arrays).map(want).unzip()
    }

    pub fn into_named(mut self) -> (String, Array) {
        (self.names.swap_remove(0), self.like)
    }

    /// The value's first entry in the file, and its bytes as the dtype that is wanted.
    pub fn read<'a, 's>(
        &self,
        archive: &'a Archive<'s>,
    ) -> Result<Option<(Entry<'a, 's>, Vec<u8>)>> {
        let mut entries = self.names.iter().filter_map(|name| archive.entry(name));
        let Some(first) = entries.next() else { return Ok(None) };
        let (dtype, device) = (self.like.dtype(), self.like.device());
        let bytes = first.bytes_for(dtype, device)?;
        for other in entries {
            if !other.equals(&bytes, dtype)? {
                let reason = format!("differs from {:?}, to which it is tied", first.name);
                return Err(other.refuse(reason));
            }
        }
        Ok(Some((first, bytes)))
    }

    pub fn load(&self, archive: &Archive) -> Result<Option<Array>> {
        let (dtype, device) = (self.like.dtype(), self.like.device());
        self.read(archive)?.map(|(entry, bytes)| entry.upload(&bytes, dtype, device)).transpose()
    }
}

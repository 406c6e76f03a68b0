//! Saving and loading a module's parameters and buffers.

use std::collections::HashSet;
use std::path::Path;

use super::{Reader, format_error, writer};
use crate::autograd::{Stored, stored_values};
use crate::{Error, Module, Result};

/// Saving and loading, for every [`Module`]. Names and layouts are PyTorch's.
pub trait Safetensors: Module {
    /// Saves each parameter and buffer once, a tied one under its first name. The file at `path` is replaced
    /// only once the new one is whole.
    fn save_safetensors(&self, path: impl AsRef<Path>) -> Result<()> {
        let named = |mut own: Stored| (own.names.swap_remove(0), own.param.array());
        writer::write(path.as_ref(), stored_values(self).into_iter().map(named).collect())
    }

    /// Replaces every parameter and buffer with the file's, or on any error none.
    ///
    /// The file must hold exactly the module's names and shapes. A tied parameter needs only one of
    /// its names. F16, BF16, F32 and F64 are converted to the parameter's dtype.
    fn load_safetensors(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, parameters) = (path.as_ref(), stored_values(self));
        let reader = Reader::open(path)?;
        expect_fit(path, &reader, &parameters)?;
        let mut loaded = Vec::new();
        for Stored { names, param, .. } in &parameters {
            let old = param.array();
            let stored: Vec<_> = names.iter().filter(|name| reader.shape(name).is_some()).collect();
            let bytes = reader.floats(stored[0], old.dtype())?;
            for other in &stored[1..] {
                if reader.floats(other, old.dtype())? != bytes {
                    return Err(reader.refuse(
                        other,
                        format!("differs from {:?}, to which it is tied", stored[0]),
                    ));
                }
            }
            loaded.push(reader.upload(stored[0], &bytes, old.dtype(), old.device())?);
        }
        parameters.iter().zip(loaded).for_each(|(own, array)| own.param.replace(array));
        Ok(())
    }
}

impl<M: Module + ?Sized> Safetensors for M {}

fn expect_fit(path: &Path, reader: &Reader, parameters: &[Stored]) -> Result<()> {
    let (mut known, mut missing, mut misshapen) = (HashSet::new(), Vec::new(), Vec::new());
    for Stored { names, param, .. } in parameters {
        if names.iter().all(|name| reader.shape(name).is_none()) {
            missing.push(names[0].clone());
        }
        for name in names {
            if !known.insert(name) {
                return Err(format_error(
                    path,
                    format!("cannot load: the module has two parameters named {name:?}"),
                ));
            }
            if let Some(shape) = reader.shape(name).filter(|&shape| shape != param.shape()) {
                misshapen.push((name.clone(), param.shape().into(), shape.into()));
            }
        }
    }
    let unused: Vec<_> = reader.names().into_iter().filter(|name| !known.contains(name)).collect();
    if missing.is_empty() && unused.is_empty() && misshapen.is_empty() {
        return Ok(());
    }
    Err(Error::Mismatch { path: path.into(), missing, unused, misshapen })
}

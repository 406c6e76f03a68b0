//! Saving and loading a module's parameters and buffers.

use std::fmt;
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use super::archive::Archive;
use super::fit::{Mismatches, Wanted};
use super::reader::Reader;
use super::settings;
use super::writer::Contents;
use crate::error::block_on;
use crate::module::replace_all;
use crate::tensor::Waiting;
use crate::{Module, Result, atomic_file};

/// Saving and loading, for every [`Module`]. Names and layouts are PyTorch's.
pub trait Safetensors: Module {
    /// Saves each parameter and buffer once, a tied one under its first name. The file at `path` is replaced
    /// only once the new one is whole.
    fn save_safetensors(&self, path: impl AsRef<Path>) -> Result<()> {
        save_module(self, &atomic_file::through_links(path.as_ref())?)
    }

    /// Replaces every parameter and buffer with those at `path`, or on any error none. That is
    /// anything that [`io::load`](super::load) reads, PyTorch's state dicts included.
    ///
    /// It must hold exactly the module's names and shapes. A tied parameter needs only one of its
    /// names. Floats of any width are converted to the parameter's dtype. LoRA adapters that were saved
    /// with another alpha are refused, and a layer's other settings that differ get a warning.
    fn load_safetensors(&self, path: impl AsRef<Path>) -> Result<()> {
        self.load_safetensors_with(path, &LoadOptions::new()).map(drop)
    }

    /// [`load_safetensors`](Self::load_safetensors), for a file with other names, or more, or fewer.
    ///
    /// A shape that differs is always an error, and so is a file of which nothing would be loaded.
    fn load_safetensors_with(
        &self,
        path: impl AsRef<Path>,
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        load_module(self, Archive::open(path.as_ref())?, Names::Chosen(options))
    }

    /// The bytes of the file that [`save_safetensors`](Self::save_safetensors) would write.
    fn to_safetensors_bytes(&self) -> Result<Vec<u8>> {
        let bytes = contents(self).into_bytes(Waiting::Block);
        block_on("to_safetensors_bytes", "use to_safetensors_bytes_async", bytes)
    }

    /// [`to_safetensors_bytes`](Self::to_safetensors_bytes), without blocking. It gives the values as they
    /// are at this call, so training may go on meanwhile.
    fn to_safetensors_bytes_async(
        &self,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send + use<Self> {
        contents(self).into_bytes(Waiting::Yield)
    }

    /// [`load_safetensors`](Self::load_safetensors), from the bytes of one file. It never waits for the
    /// device.
    fn load_safetensors_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.load_safetensors_bytes_with(bytes, &LoadOptions::new()).map(drop)
    }

    /// [`load_safetensors_with`](Self::load_safetensors_with), from the bytes of one file.
    fn load_safetensors_bytes_with(
        &self,
        bytes: &[u8],
        options: &LoadOptions,
    ) -> Result<LoadReport> {
        load_module(self, Archive::of(Reader::of_bytes(bytes)?), Names::Chosen(options))
    }
}

impl<M: Module + ?Sized> Safetensors for M {}

/// A symbolic link at `path` is replaced, not followed.
pub(crate) fn save_module(module: &(impl Module + ?Sized), path: &Path) -> Result<()> {
    contents(module).write(path)
}

fn contents(module: &(impl Module + ?Sized)) -> Contents {
    let (_, values) = Wanted::all_of(module);
    let metadata = settings::to_metadata(&values);
    Contents { arrays: values.into_iter().map(Wanted::into_named).collect(), metadata }
}

/// Who says how the names of a file may differ from a module's.
#[derive(Clone, Copy)]
pub(crate) enum Names<'a> {
    /// The user does, and so can mend a mismatch.
    Chosen(&'a LoadOptions),
    /// A published format does.
    Published {
        /// Picks the values that a new head replaces.
        is_head: &'a dyn Fn(&str) -> bool,
        /// Picks those that are left as they are if the file lacks them.
        may_lack: &'a dyn Fn(&str) -> bool,
    },
}

impl Names<'_> {
    fn remedy(self, mismatches: &Mismatches, wanted: usize) -> Option<String> {
        match self {
            Self::Chosen(_) if mismatches.missing.len() == wanted => {
                Some("If the file has them under other names, use load_safetensors_with and LoadOptions::rename".into())
            }
            // If most would be left as they are, it is the file of another model.
            Self::Chosen(_) => (2 * (mismatches.missing.len() + mismatches.misshapen.len()) <= wanted).then(|| {
                format!(
                    "To load the rest, as when a head is replaced, give load_safetensors_with these options, beside any of your own: {}",
                    mismatches.options_that_excuse()
                )
            }),
            Self::Published { is_head, .. } => (mismatches.misshapen.iter().any(|own| is_head(&own.name)))
                .then(|| "For another number of classes, use with_new_head".into()),
        }
    }
}

pub(crate) fn load_module(
    module: &(impl Module + ?Sized),
    mut archive: Archive,
    names: Names,
) -> Result<LoadReport> {
    let (options, may_lack): (_, &dyn Fn(&str) -> bool) = match names {
        Names::Chosen(options) => (options, &|_| false),
        Names::Published { may_lack, .. } => (&LoadOptions::new(), may_lack),
    };
    let (params, wanted) = Wanted::all_of(module);
    archive.rename(|name| options.name_for(name))?;
    let mut mismatches = Mismatches::between(&archive, &wanted)?;
    let loads_some = mismatches.missing.len() < wanted.len();
    mismatches.missing.retain(|name| !may_lack(name));
    let excused = |is_allowed, names: &mut _| match is_allowed && loads_some {
        true => take(names),
        false => Vec::new(),
    };
    let report = LoadReport {
        missing: excused(options.allows_missing, &mut mismatches.missing),
        unused: excused(options.allows_unused, &mut mismatches.unused),
    };
    let remedy = names.remedy(&mismatches, wanted.len());
    mismatches.expect_none(&archive, remedy)?;
    settings::compare(&archive, &wanted)?;
    let loaded = wanted.iter().map(|own| own.load(&archive)).collect::<Result<Vec<_>>>()?;
    let changes = params.iter().zip(loaded).filter_map(|(param, array)| Some((param, array?)));
    replace_all(&Vec::from_iter(changes));
    Ok(report)
}

type NameRule = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// How the names of a file may differ from a module's. Rules apply in the order given.
///
/// ```no_run
/// use tapegrad::{io::LoadOptions, nn, prelude::*};
///
/// # let model = nn::LayerNorm::new(8, &Device::cpu());
/// let options = LoadOptions::new()
///     .skip(|name| name.starts_with("classifier."))
///     .rename(|name| name.replace("gamma", "weight"))
///     .allow_missing(true);
/// let report = model.load_safetensors_with("pretrained.safetensors", &options)?;
/// println!("still to train: {:?}", report.missing);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct LoadOptions {
    rules: Vec<NameRule>,
    allows_missing: bool,
    allows_unused: bool,
}

impl LoadOptions {
    /// The names must be the same.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns each name of the file into the module's.
    pub fn rename(mut self, rename: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.rules.push(Arc::new(move |name| Some(rename(name))));
        self
    }

    /// Treats the file as if it lacked the tensors whose names `is_skipped` picks.
    pub fn skip(mut self, is_skipped: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.rules.push(Arc::new(move |name| (!is_skipped(name)).then(|| name.into())));
        self
    }

    /// Sets whether a value that the file lacks is left as it is.
    pub fn allow_missing(self, allows_missing: bool) -> Self {
        Self { allows_missing, ..self }
    }

    /// Sets whether the file may hold tensors that the module has no place for.
    pub fn allow_unused(self, allows_unused: bool) -> Self {
        Self { allows_unused, ..self }
    }

    fn name_for(&self, name: &str) -> Option<String> {
        self.rules.iter().try_fold(name.into(), |name: String, rule| rule(&name))
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions")
            .field("allows_missing", &self.allows_missing)
            .field("allows_unused", &self.allows_unused)
            .finish_non_exhaustive()
    }
}

/// What a load left out, as its [`LoadOptions`] allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The module's values that the file lacks.
    pub missing: Vec<String>,
    /// The file's tensors that were not loaded, after renaming. Skipped ones are not listed.
    pub unused: Vec<String>,
}

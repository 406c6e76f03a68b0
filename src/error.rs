//! What the world can do wrong. A programmer's mistake panics instead.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::platform;

/// The result of a read, a load, a save or opening a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault of a file, of memory, of the device or of a value held in data.
///
/// `Debug` prints the same message as `Display`, so that it reads well when `main` returns it.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// The device that was asked for cannot be opened.
    #[error("cannot open a device: {reason}")]
    #[non_exhaustive]
    NoDevice { reason: String },

    /// An allocation was refused, by the device or else by the
    /// [`budget`](crate::Device::set_memory_budget). `requested` is 0 if the memory was for the
    /// driver's own use.
    #[error("out of memory: {}", shortage(*requested, *in_use, *budget))]
    #[non_exhaustive]
    OutOfMemory { requested: u64, in_use: u64, budget: Option<u64> },

    /// One tensor is larger than the device can address.
    #[error("a tensor of {bytes} bytes is over this device's limit of {limit} bytes")]
    #[non_exhaustive]
    TooLarge { bytes: u64, limit: u64 },

    /// The device is gone, and its tensors with it.
    #[error("the device was lost: {reason}")]
    #[non_exhaustive]
    DeviceLost { reason: String },

    /// The device refused to build or run a kernel.
    #[error("a kernel failed: {reason}")]
    #[non_exhaustive]
    Kernel { reason: String },

    /// In a browser, a call would have had to wait for the GPU.
    #[error("{op} would wait for the GPU, which a browser does not allow; {advice}")]
    #[non_exhaustive]
    WouldBlock { op: &'static str, advice: &'static str },

    /// A wait was given up, as a [`ContextGuard::interrupt`](crate::ContextGuard::interrupt) asked.
    #[error("the wait for the device was interrupted")]
    Interrupted,

    /// A tensor of indices holds one that is out of range.
    #[error("{op} at {location}: index {index} is out of range for size {size}")]
    #[non_exhaustive]
    IndexOutOfRange { op: &'static str, location: String, index: i64, size: usize },

    /// A tensor holds a value that an op cannot take, such as an integer divisor of zero.
    #[error("{op} at {location}: {reason}")]
    #[non_exhaustive]
    InvalidValue { op: &'static str, location: String, reason: String },

    /// An optimizer step met a fault and left the weights as they were. Reported once.
    #[error("an optimizer step was skipped and changed nothing: {cause}")]
    #[non_exhaustive]
    StepSkipped { cause: Arc<Error> },

    /// A cast, a merge or another change of weights met a fault and left them as they were. Reported once.
    #[error("{op} was skipped and changed nothing: {cause}")]
    #[non_exhaustive]
    ChangeSkipped { op: &'static str, cause: Arc<Error> },

    /// The operating system could not read or write a file.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io { action: &'static str, path: PathBuf, cause: Arc<std::io::Error> },

    /// A file's contents cannot be used, or tensors cannot be written as given.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Format { path: PathBuf, reason: String },

    /// A file's tensors are not the module's parameters.
    #[error("{} does not fit the module: {}{remedy}", path.display(), mismatches(missing, unused, misshapen))]
    #[non_exhaustive]
    Mismatch {
        path: PathBuf,
        missing: Vec<String>,
        unused: Vec<String>,
        misshapen: Vec<Misshapen>,
        #[doc(hidden)]
        remedy: Box<str>,
    },

    /// A model is neither in a folder, nor to be had from the hub or its cache.
    #[error("cannot get the model {name:?}: {reason}")]
    #[non_exhaustive]
    Hub { name: String, reason: String },

    /// A user's WGSL is not valid, or has bindings that tensors cannot fill.
    #[error("cannot use the shader {name}: {report}")]
    #[non_exhaustive]
    Shader { name: String, report: String },

    /// [`detect_anomalies`](crate::autograd::detect_anomalies) found a NaN or an infinity.
    #[error("{}{op} at {location} {cause}", if *is_backward { "the backward pass of " } else { "" })]
    #[non_exhaustive]
    Anomaly { op: &'static str, location: String, is_backward: bool, cause: String },

    /// A gradient disagrees with central differences.
    #[error("gradcheck failed for {name}: {reason}")]
    #[non_exhaustive]
    Gradcheck { name: String, reason: String },

    /// The ranks of a job cannot join, or one has failed, has left, or differs from the others. On a rank
    /// whose own tensors were at fault, `cause` is that fault.
    #[error("{reason}")]
    #[non_exhaustive]
    Distributed { reason: String, cause: Option<Arc<Error>> },
}

/// A tensor whose shape in a file is not the module's, in [`Error::Mismatch`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Misshapen {
    /// Its name.
    pub name: String,
    /// Its shape in the module.
    pub module: Vec<usize>,
    /// Its shape in the file.
    pub file: Vec<usize>,
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

pub(crate) fn io_error(action: &'static str, path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::Io {
        action,
        path: path.into(),
        cause: Arc::new(platform::files::explain(cause)),
    }
}

pub(crate) fn format_error(path: &Path, reason: impl Into<String>) -> Error {
    Error::Format { path: path.into(), reason: reason.into() }
}

/// Waits for `future`, which does the work of `op`. Where nothing may wait, the error gives `advice`.
pub(crate) fn block_on<T>(
    op: &'static str,
    advice: &'static str,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    platform::block_on(future).unwrap_or(Err(Error::WouldBlock { op, advice }))
}

fn shortage(requested: u64, in_use: u64, budget: Option<u64>) -> String {
    let budget = budget.map(|bytes| format!(", under a budget of {bytes}")).unwrap_or_default();
    match requested {
        0 => "the driver has no room for its own work".into(),
        _ => format!("asked for {requested} bytes with {in_use} in use{budget}"),
    }
}

fn mismatches(missing: &[String], unused: &[String], misshapen: &[Misshapen]) -> String {
    // Names come from a file: escaping keeps control characters away from the terminal.
    let escaped = |names: &[String]| names.iter().map(|n| n.escape_debug().to_string()).collect();
    let shapes = misshapen.iter().map(|Misshapen { name, module, file }| {
        format!("{} (module {module:?}, file {file:?})", name.escape_debug())
    });
    let lists: [(_, Vec<_>); 3] = [
        ("missing", escaped(missing)),
        ("unused", escaped(unused)),
        ("misshapen", shapes.collect()),
    ];
    let present = lists.iter().filter(|(_, names)| !names.is_empty());
    let described = present.map(|(kind, names)| format!("{kind}: {}", names.join(", ")));
    Vec::from_iter(described).join("; ")
}

//! Devices, untracked arrays, and the work that is pending on them.

mod anomaly;
mod array;
mod backpressure;
mod check;
mod complex;
mod context;
mod copies;
mod deferred;
mod device;
mod flush_lock;
#[cfg(feature = "wgpu-31")]
mod foreign;
mod interrupt;
mod kernels;
mod pending;
mod planner;
mod prefetch;
mod profile;
mod read;
mod recompute;
mod settings;
mod site;
mod sorts;

pub use anomaly::detect_anomalies;
pub(crate) use array::{Array, channels_last};
pub(crate) use context::{Field, Fusion, Interrupt, NamedLocation, NoGrad, Override, Scope};
pub(crate) use deferred::{CheckGate, DeferredChecks, LastReported};
pub use device::{Device, GpuOptions};
pub(crate) use kernels::Labels;
pub(crate) use pending::flush_thread;
pub(crate) use planner::{Fallback, Replacement};
pub use profile::Profile;
pub(crate) use read::Waiting;
pub(crate) use recompute::{JobTracer, Recomputed};
pub(crate) use settings::precision;
pub use settings::{with_fusion, with_precision};
pub(crate) use site::{Location, Site, warn_ignored};

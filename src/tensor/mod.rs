//! Devices, untracked arrays, and the work that is pending on them.

mod anomaly;
mod array;
mod arrivals;
mod check;
mod claim;
mod context;
mod copies;
mod deferred;
mod device;
#[cfg(feature = "wgpu-31")]
mod foreign;
mod kernels;
mod pending;
mod planner;
mod profile;
mod read;
mod replay;
mod settings;
mod site;

pub use anomaly::detect_anomalies;
pub(crate) use array::Array;
pub(crate) use context::{Field, Fusion, NoGrad, Override, Scope};
pub(crate) use deferred::{DeferredChecks, Guard, Reports};
pub use device::{Device, GpuOptions};
pub(crate) use kernels::Labels;
pub(crate) use pending::flush_thread;
pub(crate) use planner::{Fallback, Replacement};
pub use profile::Profile;
pub(crate) use read::Waiting;
pub(crate) use replay::{Rehearsal, Replays};
pub(crate) use settings::precision;
pub use settings::{with_fusion, with_precision};
pub(crate) use site::Site;

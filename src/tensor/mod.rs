//! Devices, untracked arrays, and the work that is pending on them.

mod array;
mod check;
mod contraction;
mod device;
mod doubts;
mod kernels;
mod pending;
mod read;
mod scoped;

pub(crate) use array::Array;
pub(crate) use contraction::Labels;
pub use device::{Device, GpuOptions};
pub(crate) use doubts::{Doubts, Guard, Reports};
pub(crate) use read::Waiting;
pub use scoped::with_precision;
pub(crate) use scoped::{precision, scoped};

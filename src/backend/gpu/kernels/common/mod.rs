//! What several families of kernels share.

mod accumulator;
mod arguments;
mod axis_rows;
mod clear;
mod digits;
mod floats;
mod thread_groups;

pub(super) use self::accumulator::Accumulation;
pub(super) use self::arguments::{Call, Epilogue, View};
pub(super) use self::axis_rows::AxisRows;
pub(super) use self::digits::Digits;
pub(super) use self::thread_groups::{Splits, ThreadGroups};
pub use clear::clear;

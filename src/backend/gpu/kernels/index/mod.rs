//! The kernels that write to chosen positions.

mod bincount;
mod fold;
mod place;
mod scatter;

pub(super) use self::fold::{FOLD_SUPPORT, fold};
pub(super) use self::place::{place, update};
pub(super) use self::scatter::{scatter, scatter_support};
pub(super) use bincount::bincount;

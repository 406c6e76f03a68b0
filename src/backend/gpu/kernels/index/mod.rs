//! The kernels that write to chosen positions.

mod place;
mod scatter;

pub(super) use self::place::{place, update};
pub(super) use self::scatter::scatter;

//! Reading and writing at positions that tensors hold.
//!
//! An index out of range faults what is computed from it. Values sent to one place are combined in
//! a fixed order, so every run gives the same bits.

mod advanced;
mod blend;
mod gather;
mod mask;
mod primitives;
mod scatter;
mod unique;

pub use advanced::AxisIndex;
pub use scatter::ScatterReduction;
pub use unique::Unique;

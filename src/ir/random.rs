//! What a random kernel draws.

use super::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Distribution {
    /// Multiples of 2⁻²⁴ in [0, 1).
    Uniform,
    Normal,
    /// Integers from 0 to `i64::MAX`.
    Integers,
}

impl Distribution {
    pub fn dtype(self) -> DType {
        if self == Self::Integers { DType::I64 } else { DType::F32 }
    }

    /// How many counters `count` values use.
    pub fn counters(self, count: usize) -> usize {
        count.div_ceil(16 / self.dtype().size())
    }
}

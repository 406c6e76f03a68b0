//! Pooling.

use std::sync::Arc;

use super::{Dims, Geometry};

/// One value for each window over the last axes of the input, in the input's dtype.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub mode: PoolMode,
    pub windows: PoolWindows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PoolMode {
    /// Padding never wins. Of a tie, the first in row-major order gets the gradient.
    Max,
    /// Padding counts as zeros, if at all, and only as far beyond the end as before the start.
    Mean { counts_padding: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PoolWindows {
    Sliding(Arc<[Geometry]>),
    /// How many there are along each axis. Of `n` over `size`, window `i` runs from ⌊i · size / n⌋ to
    /// ⌈(i + 1) · size / n⌉.
    Adaptive(Dims),
}

impl Pool {
    pub fn output_shape(&self, input: &[usize]) -> Dims {
        let counts = match &self.windows {
            PoolWindows::Sliding(geometry) => &geometry.iter().map(|axis| axis.windows).collect(),
            PoolWindows::Adaptive(counts) => counts,
        };
        input[..input.len() - counts.len()].iter().chain(counts).copied().collect()
    }
}

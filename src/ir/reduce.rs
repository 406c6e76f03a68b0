//! Reductions.

use super::{DType, Layout, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reducer {
    Sum,
    Product,
    Max,
    Min,
    /// The logarithm of the sum of exponentials, for scans of floats.
    LogSumExp,
}

impl Reducer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Max => "max",
            Self::Min => "min",
            Self::LogSumExp => "logsumexp",
        }
    }

    /// The value that leaves any other of `dtype` unchanged.
    pub fn identity(self, dtype: DType) -> Scalar {
        let is_unsigned = matches!(dtype, DType::U8 | DType::Bool);
        let value = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max if is_unsigned => 0.0,
            Self::Max | Self::LogSumExp => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }

    /// The dtype that terms of `dtype` are combined in.
    pub fn accumulator(self, dtype: DType) -> DType {
        self.result(dtype).register()
    }

    /// The dtype of a reduction of terms of `dtype`.
    pub fn result(self, dtype: DType) -> DType {
        let grows = matches!(self, Self::Sum | Self::Product);
        if grows && !dtype.is_inexact() { DType::I64 } else { dtype }
    }
}

/// Each run of consecutive positions reduces to one result. These fields alone fix the order in
/// which a back end combines the terms, so that fusing does not change a bit of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub reducer: Reducer,
    /// The length of a run.
    pub len: usize,
    /// Whether neighbouring runs lie closer in memory than the terms of one.
    pub runs_are_adjacent: bool,
    /// For a sum of floats.
    pub moment: Option<Moment>,
}

impl Reduction {
    /// Of `terms`, whose last axes hold `len` positions together and are the ones to reduce.
    pub fn new(reducer: Reducer, terms: &Layout, len: usize) -> Self {
        let (starts, run) = terms.merged().split(len).expect("runs are whole axes");
        let runs_are_adjacent = starts.inner_stride().abs() < run.inner_stride().abs();
        Self { reducer, len, runs_are_adjacent, moment: None }
    }
}

/// A sum of values or of their squares, over a divisor, and perhaps the root of that. Only the result
/// has to be in range: neither a square nor the sum overflows or vanishes on the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Moment {
    pub squares: bool,
    pub divisor: usize,
    pub takes_root: bool,
}

impl Moment {
    pub fn mean(divisor: usize) -> Self {
        Self { squares: false, divisor, takes_root: false }
    }

    pub fn mean_square(divisor: usize) -> Self {
        Self { squares: true, ..Self::mean(divisor) }
    }

    pub fn root_mean_square(divisor: usize) -> Self {
        Self { takes_root: true, ..Self::mean_square(divisor) }
    }

    pub fn name(self) -> &'static str {
        match (self.squares, self.takes_root) {
            (false, _) => "mean",
            (true, false) => "mean_square",
            (true, true) => "norm",
        }
    }
}

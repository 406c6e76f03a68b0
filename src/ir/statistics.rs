//! The reductions with several results that variances and the norms over channels need.

use super::Moment;

/// The inputs are dense `[before, outer, len, inner, after]`, and reduce to f32 `[outer, inner]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statistics {
    /// `x` → `mean, remainder, spread`. The remainder is what rounding took from the mean, and the spread
    /// is this moment of the deviations from both.
    Moments(Moment),
    /// `x, grad`, and a dense `mean` and `scale` for each result → Σ grad, Σ grad · (x − mean) · scale
    GradientSums,
}

impl Statistics {
    pub fn name(self) -> &'static str {
        match self {
            Self::Moments(_) => "moments",
            Self::GradientSums => "gradient_sums",
        }
    }
}

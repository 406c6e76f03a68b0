//! Softmax, cross-entropy and the norms: kernels that treat each row of a matrix by itself.
//!
//! Both back ends have all of these. A kernel for one alone is a variant of `Kernel` instead.

use super::Scalar;

/// Every input is a matrix: `x` and `grad` are `[rows, width]`, a value for each row is `[rows, 1]`,
/// and one for each column is `[1, width]`. The arithmetic and the outputs are f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowKernel {
    /// `x` → `y`
    Softmax,
    /// `y, grad` → `dx`
    SoftmaxBackward,
    /// `x, weight` and for a layer norm `bias` → `y, stats`. A row's two stats are its scale, which is
    /// the reciprocal root mean square, and its mean less its first value, or 0 for an RMS norm.
    Norm { norm: Norm, eps: Scalar },
    /// `x, weight, stats, grad` → `dx`, and optionally `[parameters, width]`: `dweight`, and for a
    /// layer norm `dbias`.
    NormBackward(Norm),
    /// `x, label` → `loss, stats`, where a row's two stats are its maximum and the sum of
    /// exp(x − maximum). Labels are i32 and in range.
    CrossEntropy,
    /// `x, label, stats, grad of loss` → `dx`
    CrossEntropyBackward,
}

impl RowKernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::SoftmaxBackward => "softmax_backward",
            Self::Norm { norm: Norm::Rms, .. } => "rms_norm",
            Self::NormBackward(Norm::Rms) => "rms_norm_backward",
            Self::Norm { norm: Norm::Layer, .. } => "layer_norm",
            Self::NormBackward(Norm::Layer) => "layer_norm_backward",
            Self::CrossEntropy => "cross_entropy",
            Self::CrossEntropyBackward => "cross_entropy_backward",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Norm {
    Rms,
    /// Subtracts each row's mean first, and adds a bias last.
    Layer,
}

impl Norm {
    /// A weight, and perhaps a bias.
    pub fn parameters(self) -> usize {
        if self == Self::Layer { 2 } else { 1 }
    }
}

//! The kinds of work that a back end runs.
//!
//! No input or output of a kernel is empty. Inputs are strided views; outputs are dense.

use std::sync::Arc;

use super::{DType, Dims, Func, Layout, Program, Scalar};

/// The arithmetic that matmuls may use. Set it with [`with_precision`](crate::with_precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// f32 multiply-adds only: the reference.
    Strict,
    /// Any route whose error is that of f32.
    #[default]
    F32,
    /// Operands are scaled into range and rounded to f16, and summed in f32, where the device has
    /// tensor cores and the matmul is large enough to gain. About as accurate as TF32.
    Fast,
}

#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    /// Inputs have the outputs' shape. Only this kernel takes constants without storage.
    Map(Arc<Program>),
    /// Folds the input's last `axes` axes.
    Reduce {
        reducer: Reducer,
        axes: usize,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]`, then the bias `[n]` if the epilogue has one.
    Matmul {
        precision: Precision,
        epilogue: Epilogue,
    },
    /// Zeros, with the input written at the positions of `window`, which are distinct.
    Pad {
        window: Layout,
    },
    /// Four f32 values from each Philox4x32-10 counter, starting at `counter`.
    Random {
        distribution: Distribution,
        seed: u64,
        counter: u64,
    },
    Rows(RowKernel),
}

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub dtype: DType,
    pub shape: Dims,
}

impl Output {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: Dims::from_slice(shape) }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reducer {
    Sum,
    Max,
    Min,
}

impl Reducer {
    /// The value that leaves any other unchanged, once cast to that one's dtype.
    pub fn identity(self) -> Scalar {
        Scalar::Float(match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        })
    }
}

/// What a matmul does with each sum before it stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Epilogue {
    pub bias: bool,
    pub activation: Option<Func>,
    /// Also store the activation's argument, as a second output.
    pub keeps_argument: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Distribution {
    /// Multiples of 2⁻²⁴ in [0, 1).
    Uniform,
    Normal,
}

/// Fused f32 kernels along rows. Every input is a matrix: `x` and `grad` are `[rows, width]`, a
/// value for each row is `[rows, 1]`, and one for each column is `[1, width]`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RowKernel {
    /// `x` → `y`
    Softmax,
    /// `y, grad` → `dx`
    SoftmaxBackward,
    /// `x, weight` → `y, scale`, where a row's scale is its reciprocal root mean square.
    RmsNorm { eps: f32 },
    /// `x, weight, scale, grad` → `dx`
    RmsNormBackward,
    /// `x, scale, grad` → `dweight`, summed over each band of [`Self::BAND`] rows.
    RmsNormWeightBackward,
    /// `x, label` → `loss, stats`, where a row's two stats are its maximum and the sum of
    /// exp(x − maximum). Labels are i32 and in range.
    CrossEntropy,
    /// `x, label, stats, grad of loss` → `dx`
    CrossEntropyBackward,
}

impl RowKernel {
    pub const BAND: usize = 32;
    /// Wider rows need a reduction that spans workgroups, so they take an op's plain definition.
    pub const MAX_WIDTH: usize = 1 << 20;
}

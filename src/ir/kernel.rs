//! The kinds of work that a back end runs.
//!
//! No input or output of a kernel is empty. Inputs are strided views; outputs are dense.
//!
//! A program counts positions in row-major order, so its inputs need only have the right count, each
//! under a shape of its own. Only programs take inputs without storage. An epilogue is a program
//! that runs on each result before it is stored; its inputs come last, and its outputs are the
//! kernel's. They have a dtype under four bytes only for a matmul whose rows are whole quads.

use std::sync::Arc;

use super::{Attention, DType, Dims, EntryPoint, Layout, Program, Scalar, copied};

/// The arithmetic that matmuls, convolutions and attention may use. Set it with [`with_precision`](crate::with_precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// f32 multiply-adds only: the reference.
    Strict,
    /// Any route whose error is that of f32. Large matmuls use tensor cores, on values split into two f16.
    #[default]
    F32,
    /// Operands are scaled into range and rounded to f16, and summed in f32, where the device has
    /// tensor cores and the matmul is large enough to gain. About as accurate as TF32.
    Fast,
    /// As under PyTorch's `autocast`: matmuls, convolutions and attention round f32 to f16, sum in f32
    /// and give f16, while norms, softmax and losses give f32. Weights and their gradients stay f32,
    /// and f64 and bf16 are left alone. Train with a [`LossScaler`](crate::optim::LossScaler).
    Mixed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    /// Given several sets of inputs and outputs, the program runs on each of these parts.
    Map(Arc<Program>),
    /// Folds the one output of `terms` into its [`Reducer::accumulator`].
    Reduce {
        reduction: Reduction,
        terms: Arc<Program>,
        epilogue: Arc<Program>,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]`, of one register type. On a GPU either may be f16.
    Matmul {
        precision: Precision,
        epilogue: Arc<Program>,
    },
    /// Writes each input, in order, at the positions of its window. Together they cover the output.
    Place {
        windows: Vec<Layout>,
    },
    /// Copies its first input, unless it has taken that one's buffer, and writes the second over part of it.
    Update(Destination),
    /// Sums overlapping windows of floats. They lie along `axis` of the input, and their taps along
    /// its last axis; the output has their sum along `axis`. On a GPU the input may be f16.
    Fold {
        axis: usize,
        spacing: Spacing,
    },
    /// From i32 positions and values of a register type: at each position along `axis`, the sum or the
    /// extreme of the values sent there. The positions may have size one along any other axis.
    Scatter {
        reducer: Reducer,
        axis: usize,
    },
    /// The running fold along `axis`, of a register type.
    Scan {
        reducer: Reducer,
        axis: usize,
    },
    /// The i32 positions that sort the last axis, of a register type. Equal values keep their
    /// order, and NaN is the greatest.
    Sort {
        descending: bool,
    },
    /// 16 bytes of values from each Philox4x32-10 counter. The inputs are two i64 constants: the
    /// seed and the first counter.
    Random(Distribution),
    /// The greatest magnitude in each span of [`Self::AMAX_SPAN`] values, or NaN if it has one, of any
    /// number of f32 vectors in turn. Each is dense, and starts on a boundary of four.
    Amax,
    Rows(RowKernel),
    Attention(Attention),
    /// A user's WGSL, on outputs that start as zeros. The inputs are its arrays, each row-major from
    /// the start of its buffer, and then the bits of each uniform as an i64 constant.
    Custom {
        entry: Arc<EntryPoint>,
        workgroups: [usize; 3],
    },
}

impl Kernel {
    pub const AMAX_SPAN: usize = 1 << 13;

    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce { reduction, .. } => {
                reduction.moment.map_or(reduction.reducer.name(), Moment::name)
            }
            Self::Matmul { .. } => "matmul",
            Self::Place { .. } => "place",
            Self::Update(_) => "update",
            Self::Fold { .. } => "fold",
            Self::Scatter { .. } => "scatter",
            Self::Scan { .. } => "scan",
            Self::Sort { .. } => "sort",
            Self::Random(_) => "random",
            Self::Amax => "amax",
            Self::Rows(kernel) => kernel.name(),
            Self::Attention(attention) => attention.pass.name(),
            Self::Custom { .. } => "custom",
        }
    }

    /// Whether it needs no memory but its outputs, which may then be those of its inputs.
    pub fn can_overwrite(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Update(_))
    }

    /// The program that makes its outputs, if one does.
    pub fn last_program(&self) -> Option<&Arc<Program>> {
        match self {
            Self::Map(program)
            | Self::Reduce { epilogue: program, .. }
            | Self::Matmul { epilogue: program, .. } => Some(program),
            _ => None,
        }
    }

    /// This kernel, with `program` as its [`Self::last_program`].
    pub fn ending_with(&self, program: Program) -> Self {
        let mut kernel = self.clone();
        if let Self::Map(last)
        | Self::Reduce { epilogue: last, .. }
        | Self::Matmul { epilogue: last, .. } = &mut kernel
        {
            *last = Arc::new(program);
        }
        kernel
    }
}

/// Each run of consecutive positions folds into one result. These fields alone fix the order in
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

/// Where [`Kernel::Update`] writes, by its third input. That is a run-time value, so one plan serves
/// every place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    /// This window, at the offset that an i64 constant gives.
    Window(Arc<Layout>),
    /// A dense i32 address for each value. They are distinct, but a negative one drops its value.
    Addresses,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub dtype: DType,
    pub shape: Dims,
}

impl Output {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: copied(shape) }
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
    Product,
    Max,
    Min,
}

impl Reducer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Product => "product",
            Self::Max => "max",
            Self::Min => "min",
        }
    }

    /// The value that leaves any other of `dtype` unchanged.
    pub fn identity(self, dtype: DType) -> Scalar {
        let is_unsigned = matches!(dtype, DType::U8 | DType::Bool);
        let value = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max if is_unsigned => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }

    /// The dtype that terms of `dtype` are folded in.
    pub fn accumulator(self, dtype: DType) -> DType {
        self.result(dtype).register()
    }

    /// The dtype of a fold of terms of `dtype`.
    pub fn result(self, dtype: DType) -> DType {
        let grows = matches!(self, Self::Sum | Self::Product);
        if grows && !dtype.is_float() { DType::I64 } else { dtype }
    }
}

/// Tap `t` of window `w` lies at `w · step + t · dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spacing {
    pub step: usize,
    pub dilation: usize,
}

impl Spacing {
    /// The positions from a window's first tap to its last.
    pub fn span(self, taps: usize) -> usize {
        if taps == 0 { 0 } else { (taps - 1) * self.dilation + 1 }
    }
}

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

/// Fused f32 kernels along rows. Every input is a matrix: `x` and `grad` are `[rows, width]`, a
/// value for each row is `[rows, 1]`, and one for each column is `[1, width]`. A GPU also reads
/// halves, and stores them where [`Self::can_store_halves`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowKernel {
    /// `x` → `y`
    Softmax,
    /// `y, grad` → `dx`
    SoftmaxBackward,
    /// `x, weight` and for a layer norm `bias` → `y, stats`. A row's two stats are its scale, which is
    /// the reciprocal root mean square, and its mean less its first value, or 0 for an RMS norm.
    Norm { norm: Norm, eps: Scalar },
    /// `x, weight, stats, grad` → `dx`. On a GPU there may be a second output: `dweight` and for a
    /// layer norm `dbias`, summed over each band of [`Self::BAND`] rows, as `[bands, 1 or 2, width]`.
    NormBackward(Norm),
    /// On the CPU: `x, stats, grad` → `dweight`, summed over each band.
    NormWeightBackward(Norm),
    /// `x, label` → `loss, stats`, where a row's two stats are its maximum and the sum of
    /// exp(x − maximum). Labels are i32 and in range.
    CrossEntropy,
    /// `x, label, stats, grad of loss` → `dx`
    CrossEntropyBackward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Norm {
    Rms,
    /// Subtracts each row's mean first, and adds a bias last.
    Layer,
}

impl RowKernel {
    pub const BAND: usize = 32;
    /// Wider rows need a reduction that spans workgroups, so they take an op's plain definition.
    pub const MAX_WIDTH: usize = 1 << 20;

    /// For its first output. Halves share words, so a thread must store whole quads of them.
    pub fn can_store_halves(self, width: usize) -> bool {
        match self {
            Self::CrossEntropyBackward => true,
            Self::SoftmaxBackward | Self::Norm { .. } | Self::NormBackward(_) => {
                width.is_multiple_of(4)
            }
            Self::Softmax | Self::NormWeightBackward(_) | Self::CrossEntropy => false,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Softmax => "softmax",
            Self::SoftmaxBackward => "softmax_backward",
            Self::Norm { norm: Norm::Rms, .. } => "rms_norm",
            Self::NormBackward(Norm::Rms) => "rms_norm_backward",
            Self::NormWeightBackward(Norm::Rms) => "rms_norm_weight_backward",
            Self::Norm { norm: Norm::Layer, .. } => "layer_norm",
            Self::NormBackward(Norm::Layer) => "layer_norm_backward",
            Self::NormWeightBackward(Norm::Layer) => "layer_norm_weight_backward",
            Self::CrossEntropy => "cross_entropy",
            Self::CrossEntropyBackward => "cross_entropy_backward",
        }
    }
}

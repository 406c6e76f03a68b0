//! The kinds of work that a back end runs, in terms that name no device.
//!
//! No input or output of a kernel is empty. Inputs are strided views; outputs are dense. Unless a back
//! end says that it takes narrower ones, their dtypes are register types, but for those of programs.
//!
//! A program counts positions in row-major order, so its inputs need only have the right count, each
//! under a shape of its own. Only programs take inputs without storage. An epilogue is a program
//! that runs on each result before it is stored; its inputs come last, and its outputs are the
//! kernel's.

use std::sync::Arc;

use super::{
    Attention, Conv, DType, Dims, Distribution, EntryPoint, Fft, Layout, Linalg, Moment, Pool,
    Precision, Program, Projections, Recurrence, Reducer, Reduction, RowKernel, Spacing,
    Statistics, copied,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    // Every back end has these. Definitions are made of them.
    /// Given several sets of inputs and outputs, the program runs on each of these parts.
    Map(Arc<Program>),
    /// Reduces the one output of `terms` into its [`Reducer::accumulator`].
    Reduce { reduction: Reduction, terms: Arc<Program>, epilogue: Arc<Program> },
    /// `[batch.., m, k]` times `[batch.., k, n]`.
    Matmul { precision: Precision, epilogue: Arc<Program> },
    /// Writes each input at the positions of its window. Together they cover the output, and they do not
    /// overlap, unless the first covers it alone.
    Place { windows: Vec<Layout> },
    /// Copies its first input, unless it has taken that one's buffer, and writes the second over part of it.
    Update(Destination),
    /// Sums overlapping windows of floats, as col2im does. They lie along `axis` of the input, and their
    /// taps along its last axis; the output has their sum along `axis`.
    Fold { axis: usize, spacing: Spacing },
    /// At each position along `axis`, the sum or the extreme of the `terms` that are sent there. Their inputs
    /// follow two of i32, which have the terms' shape, one layout, and a stride of 1 along the axis: the
    /// destinations in ascending order, and the term that each belongs to.
    Scatter { reducer: Reducer, axis: usize, terms: Arc<Program>, epilogue: Arc<Program> },
    /// The running total along `axis`.
    Scan { reducer: Reducer, axis: usize },
    /// The i32 positions that sort the last axis, or as many of the first as the output has room for.
    Sort(Order),
    /// A few values from each Philox4x32-10 counter. The inputs are i64 constants, of which the first two
    /// are the seed and the first counter.
    Random(Distribution),
    /// The greatest magnitude in each span of [`Self::AMAX_SPAN`] values, or NaN if it has one, of any
    /// number of f32 vectors in turn. Each is dense.
    Amax,

    // A back end may lack any of these. The op's definition then runs.
    /// A softmax, a norm or a cross-entropy, forward or backward.
    Rows(RowKernel),
    /// One pass of fused attention.
    Attention(Attention),
    /// A convolution or one of its gradients, of dense operands whose channels are last.
    Conv { conv: Conv, precision: Precision, epilogue: Arc<Program> },
    /// `x` → `y`, or backward `grad` and for a maximum `x` → `dx`. All are dense floats.
    Pool { pool: Pool, is_backward: bool, epilogue: Arc<Program> },
    /// For so few rows that a dispatch costs more than its work.
    Projections { projections: Projections, epilogue: Arc<Program> },
    /// Two matmuls with a common operand, such as the gradients of one, whose operands are prepared together.
    /// Only the planner makes these.
    MatmulPair(Arc<[Kernel; 2]>),
    /// A mean and a variance, or the two sums of a norm's backward pass, in one pass over memory.
    Statistics(Statistics),
    /// All the steps of a recurrent layer, so that the host's work does not grow with their number.
    Recurrence { recurrence: Recurrence, precision: Precision },
    /// A factorisation or a triangular solve. The CPU has each for matrices of one column, and `Eigh` and `Svd`
    /// for all.
    Linalg(Linalg),
    /// A back end has it for at least the short powers of two.
    Fft(Fft),
    /// For rows of values and rows of i32 ranks: the i32 position that a stable sort would put at each rank.
    KthValue,
    /// How many of each dense row of i32 equal each position of the output's row. Negative ones count nowhere.
    Bincount,
    /// The paths of connectionist temporal classification, summed step by step. It takes dense `log_probs [time, batch,
    /// classes]`, and as i32 each state's label `[batch, states]` and the numbers of steps and of states `[batch]`.
    ///
    /// Forward it gives the log-probability of the paths up to each state and step, `[batch, time, states]`, and that
    /// of all paths. Backward it takes the first of those too, and gives that of the whole paths through each.
    Ctc { is_backward: bool },
    /// Interpolates an image at the points of a grid, or gives one of the gradients of that.
    GridSample(super::GridSample, super::GridPass),
    /// A user's WGSL, on outputs that start as zeros. The inputs are its arrays, each row-major from
    /// the start of its buffer, and then the bits of each uniform as an i64 constant.
    Custom { entry: Arc<EntryPoint>, workgroups: [usize; 3] },
}

/// A matmul of a pair, with its share of the inputs and of the outputs.
type Half<'a, I, O> = (&'a Kernel, &'a [I], &'a [O]);

impl Kernel {
    pub const AMAX_SPAN: usize = 1 << 13;

    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce { reduction, .. } => {
                reduction.moment.map_or(reduction.reducer.name(), Moment::name)
            }
            Self::Matmul { .. } => "matmul",
            Self::MatmulPair(_) => "matmul_pair",
            Self::Place { .. } => "place",
            Self::Update(_) => "update",
            Self::Fold { .. } => "fold",
            Self::Scatter { .. } => "scatter",
            Self::Scan { .. } => "scan",
            Self::Sort(_) => "sort",
            Self::Random(_) => "random",
            Self::Amax => "amax",
            Self::Rows(kernel) => kernel.name(),
            Self::Attention(attention) => attention.pass.name(),
            Self::Conv { conv, .. } => conv.name(),
            Self::Pool { pool, is_backward, .. } => pool.name(*is_backward),
            Self::Projections { .. } => "projections",
            Self::Statistics(statistics) => statistics.name(),
            Self::Recurrence { recurrence, .. } => recurrence.name(),
            Self::Linalg(kernel) => kernel.name(),
            Self::Fft(fft) => fft.name(),
            Self::KthValue => "kthvalue",
            Self::Bincount => "bincount",
            Self::Ctc { is_backward: false } => "ctc",
            Self::Ctc { is_backward: true } => "ctc_backward",
            Self::GridSample(_, pass) => pass.name(),
            Self::Custom { .. } => "custom",
        }
    }

    /// Whether every back end has it.
    pub fn is_core(&self) -> bool {
        use Kernel::*;
        matches!(self, Map(_) | Reduce { .. } | Matmul { .. } | Scan { .. } | Sort(_) | Amax)
            || matches!(self, Place { .. } | Update(_) | Fold { .. } | Scatter { .. } | Random(_))
    }

    /// Whether it can be run for its first output alone, as for a norm whose weight is frozen.
    pub fn has_optional_outputs(&self) -> bool {
        match self {
            Self::Recurrence { recurrence, .. } => !recurrence.is_backward,
            _ => matches!(self, Self::Rows(RowKernel::NormBackward(_))),
        }
    }

    /// Whether it needs no memory but its outputs, which may then be those of its inputs.
    pub fn can_overwrite(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Update(_))
    }

    /// Of a [`Self::MatmulPair`]: its matmuls.
    pub fn halves<'a, I, O>(
        &'a self,
        inputs: &'a [I],
        outputs: &'a [O],
    ) -> Option<[Half<'a, I, O>; 2]> {
        let Self::MatmulPair(pair) = self else { return None };
        let epilogue = pair[0].last_program()?;
        let inputs = inputs.split_at(2 + epilogue.input_count);
        let outputs = outputs.split_at(epilogue.outputs.len());
        Some([(&pair[0], inputs.0, outputs.0), (&pair[1], inputs.1, outputs.1)])
    }

    /// The program that computes what it folds, if one does, and how many inputs come before that one's.
    pub fn terms(&self) -> Option<(&Arc<Program>, usize)> {
        match self {
            Self::Reduce { terms, .. } => Some((terms, 0)),
            Self::Scatter { terms, .. } => Some((terms, 2)),
            _ => None,
        }
    }

    /// The program that makes its outputs, if one does.
    pub fn last_program(&self) -> Option<&Arc<Program>> {
        match self {
            Self::Map(program)
            | Self::Reduce { epilogue: program, .. }
            | Self::Matmul { epilogue: program, .. }
            | Self::Conv { epilogue: program, .. }
            | Self::Scatter { epilogue: program, .. }
            | Self::Projections { epilogue: program, .. }
            | Self::Pool { epilogue: program, .. } => Some(program),
            _ => None,
        }
    }

    /// This kernel, with `program` as its [`Self::last_program`].
    pub fn ending_with(&self, program: Program) -> Self {
        let mut kernel = self.clone();
        if let Self::Map(last)
        | Self::Reduce { epilogue: last, .. }
        | Self::Matmul { epilogue: last, .. }
        | Self::Conv { epilogue: last, .. }
        | Self::Scatter { epilogue: last, .. }
        | Self::Projections { epilogue: last, .. }
        | Self::Pool { epilogue: last, .. } = &mut kernel
        {
            *last = Arc::new(program);
        }
        kernel
    }
}

/// Equal values keep their order, and NaN is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Order {
    Ascending,
    Descending,
    /// Ascending, of i32 from 0 to below this. The sorted values are a second output.
    Below(usize),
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

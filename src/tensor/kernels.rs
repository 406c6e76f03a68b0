//! Recording each kind of kernel. Empty cases end here, so that no back end sees one.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::pending::record;
use super::{Array, DeferredChecks, Device, precision};
use crate::ir::{
    Attention, AttentionPass, DType, Dims, Distribution, EntryPoint, Expr, Func, Kernel, Layout,
    Moment, Output, Precision, Program, Reducer, Reduction, RowKernel, Scalar, Spacing,
    broadcast_shapes, copied,
};

impl Array {
    /// One kernel that computes `body` at every position of the broadcast inputs.
    pub fn map<const INPUTS: usize, const OUTPUTS: usize>(
        inputs: [&Self; INPUTS],
        body: impl for<'a> FnOnce([Expr<'a>; INPUTS]) -> [Expr<'a>; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        Self::run(Program::trace(inputs.map(Self::dtype), body), &inputs)
    }

    /// [`Self::map`], for a program that was traced with these inputs' dtypes.
    pub fn run<const OUTPUTS: usize>(program: Arc<Program>, inputs: &[&Self]) -> [Self; OUTPUTS] {
        let mut shape = Dims::new();
        for input in inputs {
            if !input.shape().is_empty() && !input.shape().iter().eq(&shape) {
                shape = broadcast_shapes(&shape, input.shape()).expect("the op checked the shapes");
            }
        }
        let (mut expanded, mut outputs) =
            (SmallVec::with_capacity(inputs.len()), SmallVec::with_capacity(OUTPUTS));
        inputs.iter().for_each(|input| expanded.push(input.expand(&shape)));
        program.output_dtypes().for_each(|dtype| outputs.push(Output::new(dtype, &shape)));
        all(record(inputs[0].device(), Kernel::Map(program), expanded, outputs))
    }

    pub(super) fn copy(&self) -> Self {
        let [copy] = Self::run(Program::input(self.dtype()), &[self]);
        copy
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self.clone();
        }
        if let Some(value) = self.as_constant() {
            return Self::constant(value, dtype, self.shape(), self.device())
                .with_checks(self.checks.clone());
        }
        let [cast] = Self::run(Program::cast(self.dtype(), dtype), &[self]);
        cast
    }

    /// The values as their register type, which is all that most kernels take.
    pub fn widened(&self) -> Self {
        self.cast(self.dtype().register())
    }

    /// Folds `axes`, which are sorted, and keeps them with size one.
    pub fn reduce(&self, reducer: Reducer, axes: &[usize]) -> Self {
        let (shape, dtype) = (self.shape_without(axes), reducer.result(self.dtype()));
        if shape == self.layout.shape {
            return self.cast(dtype);
        }
        if self.count() == 0 {
            return Self::filled(reducer.identity(dtype), &shape, &[&self.cast(dtype)]);
        }
        self.fold_runs(reducer, None, axes, &shape)
    }

    /// A moment of f32 or f64 values over `axes`, as for [`Self::reduce`].
    pub fn moment(&self, moment: Moment, axes: &[usize]) -> Self {
        let (shape, divisor) = (self.shape_without(axes), moment.divisor as f64);
        if self.count() == 0 {
            return Self::filled(Scalar::Float(0.0 / divisor), &shape, &[self]);
        }
        if shape != self.layout.shape {
            return self.fold_runs(Reducer::Sum, Some(moment), axes, &shape);
        }
        let [alone] = Self::map([self, &self.scalar_like(divisor)], |[x, divisor]| {
            [match (moment.squares, moment.takes_root) {
                (false, _) => x / divisor,
                (true, false) => x * x / divisor,
                (true, true) => x.apply(Func::Abs) / divisor.apply(Func::Sqrt),
            }]
        });
        alone
    }

    fn shape_without(&self, axes: &[usize]) -> Dims {
        let mut shape = copied(self.shape());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        shape
    }

    fn fold_runs(
        &self,
        reducer: Reducer,
        moment: Option<Moment>,
        axes: &[usize],
        shape: &[usize],
    ) -> Self {
        let dtype = reducer.result(self.dtype());
        // Terms are visited in the order of memory, whatever the order of the axes.
        let mut folded = Dims::from_slice(axes);
        folded.sort_by_key(|&axis| std::cmp::Reverse(self.layout.strides[axis].abs()));
        let order: Dims =
            (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(folded).collect();
        let (terms, total) = (self.permute(&order), Output::new(dtype.register(), shape));
        let len = self.count() / total.count();
        let (starts, run) = terms.layout.merged().split(len).expect("runs are whole axes");
        let runs_are_adjacent = starts.inner_stride().abs() < run.inner_stride().abs();
        let kernel = Kernel::Reduce {
            reduction: Reduction { reducer, len, runs_are_adjacent, moment },
            terms: Program::input(self.dtype()),
            epilogue: Program::result(total.dtype),
        };
        let [total] = all(record(self.device(), kernel, smallvec![terms], [total].into()));
        total.cast(dtype)
    }

    /// The greatest magnitude in all of `arrays` as a rank-0 f32, or NaN if they hold one. It takes a few
    /// dispatches, however many they are.
    pub fn amax<'a>(arrays: impl IntoIterator<Item = &'a Self>, device: &Device) -> Self {
        let vector = |array: &Self| {
            if array.dtype() == DType::F32 && array.layout.is_contiguous() {
                return array.reshape(&[array.count()]).in_quads();
            }
            let (distinct, rank) = (array.view(array.layout.compact()), array.shape().len());
            let mut order: Dims = (0..rank).collect();
            order.sort_by_key(|&axis| std::cmp::Reverse(distinct.layout.strides[axis]));
            distinct.permute(&order).cast(DType::F32).reshape(&[distinct.count()]).in_quads()
        };
        let vectors: SmallVec<_> =
            arrays.into_iter().filter(|array| array.count() > 0).map(vector).collect();
        if vectors.is_empty() {
            return Self::constant(Scalar::Int(0), DType::F32, &[], device);
        }
        let spans = vectors.iter().map(|vector: &Self| vector.count().div_ceil(Kernel::AMAX_SPAN));
        let output = Output::new(DType::F32, &[spans.sum()]);
        let [peaks] = all(record(device, Kernel::Amax, vectors, [output].into()));
        peaks.reduce(Reducer::Max, &[0]).reshape(&[])
    }

    /// The running fold along `axis`.
    pub fn scan(&self, reducer: Reducer, axis: usize) -> Self {
        let terms = self.cast(reducer.accumulator(self.dtype()));
        let [running] = launch(Kernel::Scan { reducer, axis }, &[&terms], [self.shape()]);
        running.cast(reducer.result(self.dtype()))
    }

    /// The i32 positions that sort the last axis.
    pub fn sorting_order(&self, descending: bool) -> Self {
        let [order] =
            launch_as(DType::I32, Kernel::Sort { descending }, &[&self.widened()], [self.shape()]);
        order
    }

    /// The values at `positions` along `axis`. Those are i32, and broadcast along the other axes.
    pub fn gather(&self, axis: usize, positions: &Self) -> Self {
        let mut across = self.layout.shape.clone();
        across[axis] = 1;
        let shape =
            broadcast_shapes(&across, positions.shape()).expect("the op checked the shapes");
        if self.count() == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self, positions]);
        }
        let stored = self.stored();
        let table = stored.slice(axis, 0, 1, 1).expand(&shape);
        let stride = Scalar::Int(stored.layout.strides[axis] as i64);
        let stride = Self::constant(stride, DType::I64, &shape, self.device());
        let kernel = Kernel::Map(Program::gather(self.dtype()));
        let inputs = smallvec![positions.expand(&shape), stride, table];
        let [gathered] =
            all(record(self.device(), kernel, inputs, [Output::new(self.dtype(), &shape)].into()));
        gathered
    }

    /// At each of `size` places along `axis`, the fold of the values whose position it is.
    pub fn scatter(&self, reducer: Reducer, axis: usize, positions: &Self, size: usize) -> Self {
        let sources =
            broadcast_shapes(self.shape(), positions.shape()).expect("the op checked the shapes");
        let mut shape = sources.clone();
        shape[axis] = size;
        if sources[axis] == 0 {
            return Self::filled(reducer.identity(self.dtype()), &shape, &[self, positions]);
        }
        // Positions that repeat along another axis need sorting only once.
        let mut distinct = positions.layout.expand(&sources).compact();
        distinct.shape[axis] = sources[axis];
        let (kernel, values) = (Kernel::Scatter { reducer, axis }, self.widened().expand(&sources));
        let [folded] =
            launch_as(values.dtype(), kernel, &[&positions.view(distinct), &values], [&shape]);
        folded.cast(self.dtype())
    }

    /// Adds up windows along `axis`, whose taps are the last axis, on a line of `size`.
    pub fn fold(&self, axis: usize, spacing: Spacing, size: usize) -> Self {
        let mut shape = Dims::from_slice(&self.shape()[..self.shape().len() - 1]);
        shape[axis] = size;
        if self.count() == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self]);
        }
        let (kernel, windows) = (Kernel::Fold { axis, spacing }, self.as_operand());
        let [sums] = launch_as(self.dtype().register(), kernel, &[&windows], [&shape]);
        sums.cast(self.dtype())
    }

    /// `[batch.., m, k]` times `[batch.., k, n]`, with the batch axes broadcast.
    pub fn matmul(&self, other: &Self) -> Self {
        let last = other.shape().len() - 1;
        let product = self.matmul_unrounded(&other.lengthened(last, self.aligned_columns(other)));
        product.cast(self.dtype()).slice(product.shape().len() - 1, 0, other.shape()[last], 1)
    }

    /// The columns that a product with `other` should be computed with. A GPU's matmul stores halves
    /// only in aligned rows, and in `Fast` is bound by its stores. That is worth a copy of `other` if the
    /// product is larger.
    pub fn aligned_columns(&self, other: &Self) -> usize {
        const MIN_PRODUCT: usize = 1 << 20;
        const MIN_COLUMNS: usize = 128;
        let ([rows, inner], [_, columns]) = (self.split_matrix().1, other.split_matrix().1);
        let least_rows = match (self.dtype().is_half(), precision()) {
            (true, _) => inner,
            (false, Precision::Fast) => inner.saturating_mul(4),
            _ => usize::MAX,
        };
        let pays = self.device().is_gpu()
            && !columns.is_multiple_of(4)
            && rows >= least_rows
            && columns >= MIN_COLUMNS
            && rows.saturating_mul(columns) >= MIN_PRODUCT;
        let aligned = columns.next_multiple_of(8);
        let matrices =
            broadcast_shapes(self.split_matrix().0, other.split_matrix().0).into_iter().flatten();
        let bytes = matrices.chain([rows, aligned]).fold(DType::F32.size(), usize::saturating_mul);
        if pays && bytes <= self.device().max_bytes() { aligned } else { columns }
    }

    /// With its last position along `axis` repeated up to `size`, and its axes in memory as they were.
    /// As maps, this joins a rounding that follows in one kernel.
    pub fn lengthened(&self, axis: usize, size: usize) -> Self {
        let (len, rank) = (self.shape()[axis], self.shape().len());
        if size == len {
            return self.clone();
        }
        let mut order: Dims = (0..rank).collect();
        if rank >= 2 && self.layout.strides[rank - 2].abs() < self.layout.strides[rank - 1].abs() {
            order.swap(rank - 2, rank - 1);
        }
        let along: Dims = order.iter().map(|&own| if own == axis { size } else { 1 }).collect();
        let last = Self::constant(Scalar::Int(len as i64 - 1), DType::I32, &[], self.device());
        let positions = Self::positions(size as i32, self.device()).reshape(&along);
        let [sources] = Self::map([&positions, &last], |[at, last]| [at.with(Func::Minimum, last)]);
        self.permute(&order).gather(order[axis], &sources).permute(&order)
    }

    /// [`Self::matmul`], as its sums are in their register type. Halves may meet f32 here.
    pub fn matmul_unrounded(&self, other: &Self) -> Self {
        let ((own_batch, own), (other_batch, others)) = (self.split_matrix(), other.split_matrix());
        let batch = broadcast_shapes(own_batch, other_batch).expect("the op checked the shapes");
        let batched = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Dims>();
        let shape = batched([own[0], others[1]]);
        if own[1] == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self, other]).widened();
        }
        let epilogue = Program::result(self.dtype().register());
        let kernel = Kernel::Matmul { precision: precision(), epilogue };
        let operands = [
            &self.as_operand().expand(&batched(own)),
            &other.as_operand().expand(&batched(others)),
        ];
        let [product] = launch_as(self.dtype().register(), kernel, &operands, [&shape]);
        product
    }

    /// The values as a matmul, a fold or attention takes them: widened, but for f16 on a GPU.
    pub fn as_operand(&self) -> Self {
        if self.dtype() == DType::F16 && self.device().is_gpu() {
            self.clone()
        } else {
            self.widened()
        }
    }

    /// An array of `shape`, with each part written in turn to its window. They must cover it.
    pub fn place<'a>(shape: &[usize], parts: impl IntoIterator<Item = (&'a Self, Layout)>) -> Self {
        let (arrays, mut windows): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let blank = Self::filled(Scalar::Int(0), shape, &arrays);
        if blank.count() == 0 {
            return blank;
        }
        windows.retain(|window| window.count() > 0);
        let inputs: Vec<_> = arrays.into_iter().filter(|array| array.count() > 0).collect();
        let [placed] = launch(Kernel::Place { windows }, &inputs, [shape]);
        placed.with_checks(blank.checks)
    }

    /// The parts side by side along `axis`.
    pub fn concatenate(parts: &[&Self], axis: usize) -> Self {
        let mut shape = parts[0].layout.shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let (whole, mut end) = (Layout::dense(&shape), 0);
        let windows = parts.iter().map(|&part| {
            let len = part.shape()[axis];
            end += len;
            (part, whole.slice(axis, end - len, len, 1))
        });
        Self::place(&shape, windows)
    }

    /// Runs a kernel along the rows of matrices that are not empty. The outputs are f32, but on a GPU
    /// the planner can have the kernel store what a cast would make of the first.
    pub fn rows<const OUTPUTS: usize>(
        kernel: RowKernel,
        inputs: &[&Self],
        shapes: [&[usize]; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        if inputs[0].device().is_gpu() {
            return launch_as(DType::F32, Kernel::Rows(kernel), inputs, shapes);
        }
        let wide: SmallVec<[_; 4]> = inputs.iter().map(|input| input.widened()).collect();
        launch(Kernel::Rows(kernel), &wide.iter().collect::<SmallVec<[_; 4]>>(), shapes)
    }

    /// Runs one pass of attention, on inputs that are as [`Attention`] requires.
    pub fn attention<const OUTPUTS: usize>(
        attention: Attention,
        inputs: &[&Self],
        shapes: [&[usize]; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        let is_stats = |output| attention.pass == AttentionPass::Forward && output == 1;
        let dtype = |output| if is_stats(output) { DType::F32 } else { inputs[0].dtype() };
        let outputs = (0..).zip(shapes).map(|(index, shape)| Output::new(dtype(index), shape));
        let stored = inputs.iter().map(|input| input.stored()).collect();
        all(record(inputs[0].device(), Kernel::Attention(attention), stored, outputs.collect()))
    }

    /// The same values, in rows that can be read as aligned vectors of four.
    pub fn in_quads(&self) -> Self {
        let Layout { shape, strides, offset } = &self.layout;
        let mut outer = shape.iter().zip(strides).rev().skip(1);
        let is_aligned = self.has_storage()
            && self.layout.inner_stride() == 1
            && offset.is_multiple_of(4)
            && outer.all(|(&size, stride)| size == 1 || stride % 4 == 0);
        if is_aligned { self.clone() } else { self.copy() }
    }

    pub fn random(
        distribution: Distribution,
        seed: u64,
        counter: u64,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        let inputs =
            [seed, counter].map(|x| Self::constant(Scalar::Int(x as i64), DType::I64, &[], device));
        let outputs = [Output::new(distribution.dtype(), shape)];
        let [drawn] =
            all(record(device, Kernel::Random(distribution), inputs.into(), outputs.into()));
        drawn
    }

    /// Runs a user's kernel on arrays that are not empty, with the bits of its uniforms.
    pub fn custom(
        entry: &Arc<EntryPoint>,
        workgroups: [usize; 3],
        (arrays, uniforms): (&[&Self], &[u32]),
        outputs: &[Output],
    ) -> Vec<Self> {
        let device = arrays[0].device();
        let dense = |array: &&Self| match array.layout.offset {
            0 => array.contiguous(),
            _ => array.copy(),
        };
        let bits = |&bits: &u32| Self::constant(Scalar::Int(bits.into()), DType::I64, &[], device);
        let inputs = arrays.iter().map(dense).chain(uniforms.iter().map(bits)).collect();
        let kernel = Kernel::Custom { entry: entry.clone(), workgroups };
        record(device, kernel, inputs, outputs.into()).collect()
    }

    fn split_matrix(&self) -> (&[usize], [usize; 2]) {
        let (batch, &matrix) = self.shape().split_last_chunk().expect("at least two axes");
        (batch, matrix)
    }

    /// A constant result, which is still no more certain than its inputs.
    fn filled(value: Scalar, shape: &[usize], inputs: &[&Self]) -> Self {
        let checks = DeferredChecks::merge(inputs.iter().map(|input| &input.checks));
        Self::constant(value, inputs[0].dtype(), shape, inputs[0].device()).with_checks(checks)
    }

    /// The same values, in memory. What is broadcast is stored once.
    pub(super) fn stored(&self) -> Self {
        if self.has_storage() {
            return self.clone();
        }
        self.view(self.layout.compact()).copy().expand(self.shape())
    }
}

/// Records a kernel whose outputs have its first input's dtype.
fn launch<const OUTPUTS: usize>(
    kernel: Kernel,
    inputs: &[&Array],
    shapes: [&[usize]; OUTPUTS],
) -> [Array; OUTPUTS] {
    launch_as(inputs[0].dtype(), kernel, inputs, shapes)
}

fn launch_as<const OUTPUTS: usize>(
    dtype: DType,
    kernel: Kernel,
    inputs: &[&Array],
    shapes: [&[usize]; OUTPUTS],
) -> [Array; OUTPUTS] {
    let (mut stored, mut outputs) = (SmallVec::with_capacity(inputs.len()), SmallVec::new());
    inputs.iter().for_each(|input| stored.push(input.stored()));
    shapes.iter().for_each(|shape| outputs.push(Output::new(dtype, shape)));
    all(record(inputs[0].device(), kernel, stored, outputs))
}

pub(super) fn all<const OUTPUTS: usize>(
    mut arrays: impl Iterator<Item = Array>,
) -> [Array; OUTPUTS] {
    std::array::from_fn(|_| arrays.next().expect("an array for each output"))
}

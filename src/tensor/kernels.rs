//! Recording each kind of kernel. Empty cases end here, so that no back end sees one.

use std::sync::Arc;

use smallvec::SmallVec;

use super::pending::record;
use super::{Array, Device, Doubts, precision};
use crate::ir::{
    DType, Dims, Distribution, Epilogue, Expr, Func, Kernel, Layout, Output, Program, Reducer,
    RowKernel, Scalar, broadcast_shapes,
};

impl Array {
    /// One kernel that computes `body` at every position of the broadcast inputs.
    pub fn map<const INPUTS: usize, const OUTPUTS: usize>(
        inputs: [&Self; INPUTS],
        body: impl for<'a> FnOnce([Expr<'a>; INPUTS]) -> [Expr<'a>; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        let broadcast = |shape: Dims, input: &&Self| broadcast_shapes(&shape, input.shape());
        let shape =
            inputs.iter().try_fold(Dims::new(), broadcast).expect("the op checked the shapes");
        let program = Program::trace(inputs.map(Self::dtype), |values| {
            body(std::array::from_fn(|i| values[i]))
        });
        let outputs = program.output_dtypes().map(|dtype| Output::new(dtype, &shape)).collect();
        let expanded = inputs.iter().map(|input| input.expand(&shape)).collect();
        all(record(inputs[0].device(), Kernel::Map(Arc::new(program)), expanded, outputs))
    }

    pub(super) fn copy(&self) -> Self {
        let [copy] = Self::map([self], |same| same);
        copy
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self.clone();
        }
        if let Some(value) = self.as_constant() {
            return Self::constant(value, dtype, self.shape(), self.device())
                .with_doubts(self.doubts.clone());
        }
        let [cast] = Self::map([self], |[x]| [x.cast(dtype)]);
        cast
    }

    /// Folds `axes`, which are sorted, and keeps them with size one. Takes floats and i32.
    pub fn reduce(&self, reducer: Reducer, axes: &[usize]) -> Self {
        let mut shape = self.layout.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        if shape == self.layout.shape {
            return self.clone();
        }
        if self.count() == 0 {
            return Self::filled(reducer.identity(), &shape, &[self]);
        }
        // Terms are visited in the order of memory, whatever the order of the axes.
        let mut folded = Dims::from_slice(axes);
        folded.sort_by_key(|&axis| std::cmp::Reverse(self.layout.strides[axis].abs()));
        let order: Dims =
            (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(folded).collect();
        let [total] = launch(
            Kernel::Reduce { reducer, axes: axes.len() },
            &[&self.permute(&order)],
            [&shape],
        );
        total
    }

    /// `[batch.., m, k]` times `[batch.., k, n]`, with the batch axes broadcast.
    pub fn matmul(&self, other: &Self) -> Self {
        let ((own_batch, own), (other_batch, others)) = (self.split_matrix(), other.split_matrix());
        let batch = broadcast_shapes(own_batch, other_batch).expect("the op checked the shapes");
        let batched = |matrix: [usize; 2]| batch.iter().copied().chain(matrix).collect::<Dims>();
        let shape = batched([own[0], others[1]]);
        if own[1] == 0 {
            return Self::filled(Scalar::Int(0), &shape, &[self, other]);
        }
        let kernel = Kernel::Matmul { precision: precision(), epilogue: Epilogue::default() };
        let [product] = launch(
            kernel,
            &[&self.expand(&batched(own)), &other.expand(&batched(others))],
            [&shape],
        );
        product
    }

    /// `activation(self · other + bias)` for matrices that are not empty. A second output is the
    /// activation's argument.
    pub fn affine<const OUTPUTS: usize>(
        &self,
        other: &Self,
        bias: Option<&Self>,
        activation: Option<Func>,
    ) -> [Self; OUTPUTS] {
        let epilogue = Epilogue { bias: bias.is_some(), activation, keeps_argument: OUTPUTS == 2 };
        let inputs: SmallVec<[_; 3]> = [self, other].into_iter().chain(bias).collect();
        let shape = [self.shape()[0], other.shape()[1]];
        launch(Kernel::Matmul { precision: precision(), epilogue }, &inputs, [&shape; OUTPUTS])
    }

    /// Zeros of `shape`, with this array at the positions of `window`.
    pub fn pad(&self, shape: &[usize], window: Layout) -> Self {
        if self.count() == 0 {
            return Self::filled(Scalar::Int(0), shape, &[self]);
        }
        let [padded] = launch(Kernel::Pad { window }, &[self], [shape]);
        padded
    }

    /// Runs a kernel along the rows of matrices that are not empty.
    pub fn rows<const OUTPUTS: usize>(
        kernel: RowKernel,
        inputs: &[&Self],
        shapes: [&[usize]; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        launch(Kernel::Rows(kernel), inputs, shapes)
    }

    pub fn random(
        distribution: Distribution,
        seed: u64,
        counter: u64,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        let outputs = [Output::new(DType::F32, shape)].into_iter().collect();
        let [drawn] = all(record(
            device,
            Kernel::Random { distribution, seed, counter },
            SmallVec::new(),
            outputs,
        ));
        drawn
    }

    fn split_matrix(&self) -> (&[usize], [usize; 2]) {
        let (batch, &matrix) = self.shape().split_last_chunk().expect("at least two axes");
        (batch, matrix)
    }

    /// A constant result, which is still no more certain than its inputs.
    fn filled(value: Scalar, shape: &[usize], inputs: &[&Self]) -> Self {
        let doubts = Doubts::merge(inputs.iter().map(|input| &input.doubts));
        Self::constant(value, inputs[0].dtype(), shape, inputs[0].device()).with_doubts(doubts)
    }

    /// The same view, with a constant's one value put in memory.
    fn stored(&self) -> Self {
        match self.as_constant() {
            Some(_) => self.view(Layout::repeated(&[])).copy().expand(self.shape()),
            None => self.clone(),
        }
    }
}

/// Records a kernel whose outputs have its first input's dtype.
fn launch<const OUTPUTS: usize>(
    kernel: Kernel,
    inputs: &[&Array],
    shapes: [&[usize]; OUTPUTS],
) -> [Array; OUTPUTS] {
    let outputs = shapes.iter().map(|shape| Output::new(inputs[0].dtype(), shape)).collect();
    all(record(
        inputs[0].device(),
        kernel,
        inputs.iter().map(|input| input.stored()).collect(),
        outputs,
    ))
}

fn all<const OUTPUTS: usize>(mut arrays: impl Iterator<Item = Array>) -> [Array; OUTPUTS] {
    std::array::from_fn(|_| arrays.next().expect("an array for each output"))
}

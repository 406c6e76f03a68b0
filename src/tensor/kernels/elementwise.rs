//! Elementwise programs, copies, casts and random draws.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::launch::{all, record_one};
use crate::ir::{
    DType, Dims, Distribution, Dropout, Expr, Kernel, Output, Program, Scalar, broadcast_shapes,
};
use crate::tensor::pending::{Inputs, record};
use crate::tensor::{Array, Device, channels_last};

impl Array {
    /// One kernel that computes `body` at every position of the broadcast inputs.
    pub fn map<const INPUTS: usize, const OUTPUTS: usize>(
        inputs: [&Self; INPUTS],
        body: impl for<'a> FnOnce([Expr<'a>; INPUTS]) -> [Expr<'a>; OUTPUTS],
    ) -> [Self; OUTPUTS] {
        Self::run(Program::trace(inputs.map(Self::dtype), body), &inputs)
    }

    /// [`Self::map`], for a program that was traced with these inputs' dtypes. The outputs are row-major,
    /// unless some input has its channels last. Then so do they, and the next convolution needs no copy.
    pub fn run<const OUTPUTS: usize>(program: Arc<Program>, inputs: &[&Self]) -> [Self; OUTPUTS] {
        let mut shape = Dims::new();
        for input in inputs {
            if !input.shape().is_empty() && !input.shape().iter().eq(&shape) {
                shape = broadcast_shapes(&shape, input.shape()).expect("the op checked the shapes");
            }
        }
        let mut expanded = Inputs::with_capacity(inputs.len());
        inputs.iter().for_each(|input| expanded.push(input.expand(&shape)));
        if !expanded.iter().any(|input| input.layout.is_channels_last()) {
            return Self::run_row_major(program, expanded, inputs[0].device());
        }
        let order = channels_last(shape.len());
        expanded.iter_mut().for_each(|input| input.layout = input.layout.permute(&order));
        Self::run_row_major(program, expanded, inputs[0].device())
            .map(|output| output.unpermute(&order))
    }

    /// The inputs have one shape.
    fn run_row_major<const OUTPUTS: usize>(
        program: Arc<Program>,
        inputs: Inputs,
        device: &Device,
    ) -> [Self; OUTPUTS] {
        let (shape, mut outputs) = (inputs[0].shape(), SmallVec::with_capacity(OUTPUTS));
        program.output_dtypes().for_each(|dtype| outputs.push(Output::new(dtype, shape)));
        all(record(device, Kernel::Map(program), inputs, outputs))
    }

    /// A row-major copy.
    pub(in crate::tensor) fn copy(&self) -> Self {
        let program = Program::input(self.dtype());
        let [copy] = Self::run_row_major(program, smallvec![self.clone()], self.device());
        copy
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            return self.clone();
        }
        if dtype.is_complex() {
            let cast = self.map_parts(|part| part.cast(dtype.to_real()));
            return if self.is_complex() { cast } else { cast.into_complex() };
        }
        assert!(!self.is_complex(), "no cast drops an imaginary part");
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

    /// `constants` are those of [`Kernel::Random`].
    pub fn random(
        distribution: Distribution,
        constants: &[Scalar],
        shape: &[usize],
        device: &Device,
    ) -> Self {
        let inputs = constants.iter().map(|&value| Self::of_setting(value, device)).collect();
        let output = Output::new(distribution.dtype(), shape);
        record_one(device, Kernel::Random(distribution), inputs, output)
    }

    /// Bools that are true where `dropout` keeps a value.
    pub fn kept_by(dropout: Dropout, shape: &[usize], device: &Device) -> Self {
        Self::random(Distribution::Kept, &dropout.to_constants()[..3], shape, device)
    }
}

//! Elementwise programs, copies, casts and random draws.

use std::sync::Arc;

use smallvec::SmallVec;

use super::launch::{all, record_one};
use crate::ir::{
    DType, Dims, Distribution, Expr, Kernel, Output, Program, Scalar, broadcast_shapes,
};
use crate::tensor::pending::record;
use crate::tensor::{Array, Device};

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

    pub(in crate::tensor) fn copy(&self) -> Self {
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

    pub fn random(
        distribution: Distribution,
        seed: u64,
        counter: u64,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        let inputs =
            [seed, counter].map(|x| Self::constant(Scalar::Int(x as i64), DType::I64, &[], device));
        let output = Output::new(distribution.dtype(), shape);
        record_one(device, Kernel::Random(distribution), inputs.into(), output)
    }
}

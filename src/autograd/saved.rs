//! The values that an op keeps for its rules.

use smallvec::SmallVec;

use super::level::Level;
use super::{Residuals, Tensor};
use crate::ir::{DType, Output};
use crate::tensor::Array;

/// A set of an op's inputs, and all of its outputs or none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Saves(u8);

impl Saves {
    pub const NOTHING: Self = Self(0);
    pub const EVERYTHING: Self = Self(u8::MAX);
    pub const OUTPUT: Self = Self(1);
    pub const INPUTS: Self = Self(!1);

    /// The seventh input stands for all later ones too.
    pub const fn input(index: usize) -> Self {
        Self(if index < 6 { 2 << index } else { 1 << 7 })
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// What the rules of the inputs on `level`'s tape need, together.
    pub(super) fn of_tracked(
        level: &Level,
        inputs: &[&Tensor],
        saves: impl Fn(usize) -> Self,
    ) -> Self {
        let tracked = (0..inputs.len()).filter(|&index| inputs[index].trace_at(level).is_some());
        tracked.map(saves).fold(Self::NOTHING, Self::and)
    }

    fn contains(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// What a rule may read of the op that it differentiates.
#[derive(Clone)]
pub(crate) struct Saved {
    pub(super) inputs: SmallVec<[(Output, Option<Tensor>); 2]>,
    /// All of them, or none.
    pub(super) outputs: SmallVec<[Tensor; 1]>,
    pub(super) residuals: Residuals,
    /// Whether a checkpoint has replaced some of its arrays by placeholders.
    pub(super) is_checkpointed: bool,
}

impl Saved {
    pub(super) fn new(saves: Saves, inputs: &[&Tensor], outputs: &[Tensor]) -> Self {
        let input = |(index, &input): (usize, &&Tensor)| {
            let form = Output::new(input.dtype(), input.shape());
            (form, saves.contains(Saves::input(index)).then(|| input.clone()))
        };
        Self {
            inputs: inputs.iter().enumerate().map(input).collect(),
            outputs: if saves.contains(Saves::OUTPUT) { outputs.into() } else { SmallVec::new() },
            residuals: Residuals::new(),
            is_checkpointed: false,
        }
    }

    pub fn input(&self, index: usize) -> &Tensor {
        self.inputs[index].1.as_ref().expect("a rule reads only what it saves")
    }

    /// The inputs of an op that has two, with `replacement` in place of one.
    pub fn pair_with<'a>(&'a self, input: usize, replacement: &'a Tensor) -> [&'a Tensor; 2] {
        if input == 0 { [replacement, self.input(1)] } else { [self.input(0), replacement] }
    }

    pub(super) fn input_or_zeros(&self, index: usize, beside: &Tensor) -> Tensor {
        let (Output { dtype, shape }, value) = &self.inputs[index];
        value.clone().unwrap_or_else(|| Tensor::constant(0.into(), *dtype, shape, beside.device()))
    }

    pub fn input_shape(&self, index: usize) -> &[usize] {
        &self.inputs[index].0.shape
    }

    pub fn input_dtype(&self, index: usize) -> DType {
        self.inputs[index].0.dtype
    }

    pub fn output(&self) -> &Tensor {
        self.outputs.first().expect("a rule reads only what it saves")
    }

    /// Empty unless the op is fused.
    pub fn residuals(&self) -> &[Array] {
        &self.residuals
    }

    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// For an op that saves all of them or none.
    pub(super) fn all_inputs(&self) -> Vec<Tensor> {
        self.kept_inputs().cloned().collect()
    }

    fn kept_inputs(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().filter_map(|(_, value)| value.as_ref())
    }

    pub(super) fn tensor_count(&self) -> usize {
        self.kept_inputs().count() + self.outputs.len()
    }

    pub(super) fn replace_arrays(&mut self, replace: &mut dyn FnMut(&Array) -> Array) {
        let inputs = self.inputs.iter_mut().filter_map(|(_, value)| value.as_mut());
        inputs.chain(&mut self.outputs).for_each(|value| *value = value.with_arrays(replace));
        self.residuals.iter_mut().for_each(|residual| *residual = replace(residual));
    }
}

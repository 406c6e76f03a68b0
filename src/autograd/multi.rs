//! Ops with several outputs: primitives such as `split`, and custom ops.
//!
//! Each has one node for its rule, and one for each float output.

use std::sync::Arc;

use super::apply::{Inputs, arrays, each, newest_level, shared_role, values_below};
use super::level::Level;
use super::node::{Node, Op};
use super::recording::Replay;
use super::{
    Custom, Mapped, Mode, OnComplex, Role, Saved, Saves, Tensor, custom, custom_batch, recording,
};
use crate::tensor::{Array, Site};

/// A gradient or a tangent for each input or output of an op. `None` stands for zeros.
pub(crate) type Derivatives = [Option<Tensor>];

/// A [`Primitive`](super::Primitive) with several outputs, of which some may be integers. Its rules
/// serve all inputs and outputs at once, since those share most of the work.
pub(crate) trait MultiPrimitive: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    fn run(&self, inputs: &[&Array]) -> Vec<Array>;

    fn on_complex(&self) -> OnComplex {
        OnComplex::Refuses
    }

    /// The values that [`Self::vjp`] reads for `input`. [`Saves::OUTPUT`] keeps every output.
    fn saves(&self, _input: usize) -> Saves {
        Saves::NOTHING
    }

    /// The gradients of the `wanted` inputs, perhaps still broadcast. Unused outputs and integers
    /// have none in `grads`, but some output has one.
    fn vjp(&self, grads: &Derivatives, saved: &Saved, wanted: &[bool]) -> Vec<Option<Tensor>>;

    /// Each output's tangent. The engine broadcasts it to that output's shape.
    fn jvp(&self, tangents: &Derivatives, saved: &Saved) -> Vec<Option<Tensor>>;

    /// The op on a batch of examples, with the batch as every output's first axis.
    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor>;
}

/// Applies `op` to inputs that its caller has checked.
#[track_caller]
pub(crate) fn apply_multi(op: impl MultiPrimitive, inputs: &[&Tensor]) -> Vec<Tensor> {
    let _site = Site::of(op.name()).enter();
    MultiOp::Primitive(Arc::new(op)).descend(inputs)
}

#[track_caller]
pub(super) fn outputs_of(op: &dyn MultiPrimitive, inputs: &[&Array]) -> Vec<Array> {
    if !inputs.iter().any(|input| input.is_complex()) {
        return op.run(inputs);
    }
    op.on_complex().run(op.name(), inputs, |inputs| op.run(inputs))
}

/// The two kinds take one path through the levels, and differ in how they run and batch.
#[derive(Clone)]
pub(super) enum MultiOp {
    Primitive(Arc<dyn MultiPrimitive>),
    Custom(Arc<dyn Custom>),
}

impl MultiOp {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Primitive(op) => op.name(),
            Self::Custom(op) => op.name(),
        }
    }

    /// Handles the newest level among the inputs, and recurses for the older ones.
    #[track_caller]
    pub fn descend(&self, inputs: &[&Tensor]) -> Vec<Tensor> {
        let inputs: Inputs = each(inputs, Tensor::active);
        let Some(level) = newest_level(&inputs) else { return self.run(&inputs) };
        if level.mode == Mode::Batch {
            let (outputs, role) = self.batch(level, &inputs);
            let traced = |output| Tensor::traced(level, output, role.clone());
            return outputs.into_iter().map(traced).collect();
        }
        let values = values_below(level, &inputs);
        let outputs = self.descend(&values);
        if level.mode == Mode::Reverse {
            let saves = Saves::of_tracked(level, &inputs, |input| self.saves(input));
            let saved = Saved::new(saves, &values, &outputs);
            let op = Op::Multi(self.clone(), vec![Default::default(); outputs.len()].into());
            let node = Node::of_op(op, level, &inputs, &[], saved);
            return (0..).zip(outputs).map(|(index, own)| node.output(level, index, own)).collect();
        }
        let tangents = inputs.iter().map(|input| input.trace_at(level)?.role.tangent().cloned());
        let saved = Saved::new(Saves::EVERYTHING, &values, &outputs);
        let tangents = self.jvp(&Vec::from_iter(tangents), &saved);
        assert_eq!(tangents.len(), outputs.len(), "a jvp rule has an entry for each output");
        let traced = |(output, tangent): (Tensor, Option<Tensor>)| match tangent {
            Some(tangent) if output.dtype().is_inexact() => {
                let is_whole = tangent.shape() == output.shape();
                let tangent = if is_whole { tangent } else { tangent.expanded(output.shape()) };
                Tensor::traced(level, output, Role::Forward(tangent))
            }
            _ => output,
        };
        outputs.into_iter().zip(tangents).map(traced).collect()
    }

    #[track_caller]
    fn run(&self, inputs: &[&Tensor]) -> Vec<Tensor> {
        match self {
            Self::Primitive(op) => {
                let outputs = Vec::from_iter(
                    outputs_of(&**op, &arrays(inputs)).into_iter().map(Tensor::from),
                );
                recording::note(|| Replay::Multi(op.clone()), inputs, &outputs);
                outputs
            }
            Self::Custom(op) => custom::run(op, inputs),
        }
    }

    /// The outputs below `level`, which is a `vmap`'s, and their role there.
    #[track_caller]
    fn batch(&self, level: &Level, inputs: &[&Tensor]) -> (Vec<Tensor>, Role) {
        match (self, shared_role(level, inputs)) {
            (Self::Custom(op), _) => custom_batch::batch(op.clone(), level, inputs),
            (Self::Primitive(_), Some(role)) => (self.descend(&values_below(level, inputs)), role),
            (Self::Primitive(op), None) => {
                level.expect_running(op.name());
                (op.batch(&Mapped::at(level, inputs)), Role::Batch)
            }
        }
    }

    fn saves(&self, input: usize) -> Saves {
        match self {
            Self::Primitive(op) => op.saves(input),
            Self::Custom(op) => op.saves(),
        }
    }

    pub fn vjp(&self, grads: &Derivatives, saved: &Saved, wanted: &[bool]) -> Vec<Option<Tensor>> {
        match self {
            Self::Primitive(op) => op.vjp(grads, saved, wanted),
            Self::Custom(op) => present(op.vjp(&saved.all_inputs(), saved.outputs(), grads)),
        }
    }

    fn jvp(&self, tangents: &Derivatives, saved: &Saved) -> Vec<Option<Tensor>> {
        match self {
            Self::Primitive(op) => op.jvp(tangents, saved),
            Self::Custom(op) => present(op.jvp(&saved.all_inputs(), saved.outputs(), tangents)),
        }
    }
}

fn present(derivatives: Vec<Tensor>) -> Vec<Option<Tensor>> {
    derivatives.into_iter().map(Some).collect()
}

#[cfg(test)]
mod tests;

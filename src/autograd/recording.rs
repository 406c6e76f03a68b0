//! Recording the ops that a closure runs, to replay them on other values.
//!
//! The recorder sits below every level. It sees plain tensors only, including those of any backward
//! pass or transform inside the closure.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::apply::output_of;
use super::multi::outputs_of;
use super::{Custom, Fused, MultiPrimitive, Primitive, Tensor};
use crate::ir::{DType, Precision};
use crate::tensor::{Array, Device, Scope, precision};

pub(super) enum Replay {
    Primitive(Arc<dyn Primitive>),
    Multi(Arc<dyn MultiPrimitive>),
    Fused(Arc<dyn Fused>),
    /// An op that read its inputs, and so runs only on their own device and dtypes.
    Opaque(Arc<dyn Custom>),
}

impl Replay {
    /// The op's outputs on the CPU. `originals` are the inputs that it was recorded with.
    fn in_f64(&self, inputs: &[Tensor], originals: &[Tensor]) -> Vec<Tensor> {
        let arrays = || Vec::from_iter(inputs.iter().map(Tensor::array));
        match self {
            Self::Primitive(op) => vec![output_of(&**op, &arrays(), Primitive::run_in_f64).into()],
            Self::Multi(op) => outputs_of(&**op, &arrays()).into_iter().map(Tensor::from).collect(),
            Self::Fused(op) => vec![op.define(inputs)],
            Self::Opaque(op) => {
                let narrowed = |(input, like): (&Tensor, &Tensor)| {
                    input.array().cast(like.dtype()).to_device(like.device()).into()
                };
                let outputs = op.run(&Vec::from_iter(inputs.iter().zip(originals).map(narrowed)));
                outputs.iter().map(|output| widened(output.whole_batch()).into()).collect()
            }
        }
    }
}

struct Step {
    op: Replay,
    precision: Precision,
    inputs: SmallVec<[Tensor; 3]>,
    /// Those that are needed, each with its index.
    outputs: Vec<(usize, Tensor)>,
}

/// The steps since [`Recording::of`] began.
struct Recorder(Vec<Step>);

pub(super) fn is_active() -> bool {
    Scope::<Recorder>::with_innermost(|_| ()).is_some()
}

pub(super) fn note(op: impl FnOnce() -> Replay, inputs: &[&Tensor], outputs: &[Tensor]) {
    Scope::with_innermost(|Recorder(steps)| {
        let inputs = inputs.iter().copied().cloned().collect();
        let outputs = outputs.iter().cloned().enumerate().collect();
        steps.push(Step { op: op(), precision: precision(), inputs, outputs });
    });
}

/// The ops behind one tensor.
pub(crate) struct Recording {
    steps: Vec<Step>,
    output: Tensor,
    /// What the steps read and did not compute, in f64 on the CPU, by the original's identity.
    sources: FxHashMap<usize, Tensor>,
}

impl Recording {
    /// Runs `body`, and returns its result with the ops that computed it on this thread.
    pub fn of(body: impl FnOnce() -> Tensor) -> (Tensor, Self) {
        let scope = Scope::enter(Recorder(Vec::new()));
        let result = body();
        let (output, mut steps) = (result.plain().clone(), scope.exit().0);

        let mut needed = FxHashSet::from_iter([output.address()]);
        steps.reverse();
        steps.retain_mut(|step| {
            step.outputs.retain(|(_, output)| needed.remove(&output.address()));
            let is_needed = !step.outputs.is_empty();
            needed.extend(step.inputs.iter().filter(|_| is_needed).map(Tensor::address));
            is_needed
        });
        steps.reverse();
        let read = steps.iter().flat_map(|step| &step.inputs).chain([&output]);
        let sources = read.filter(|tensor| needed.remove(&tensor.address()));
        let sources =
            sources.map(|tensor| (tensor.address(), widened(tensor.array()).into())).collect();
        (result, Self { steps, output, sources })
    }

    pub fn uses(&self, precision: Precision) -> bool {
        self.steps.iter().any(|step| step.precision == precision)
    }

    /// That of the coarsest floats in a replay: f64's, unless an op is opaque.
    pub fn epsilon(&self) -> f64 {
        let opaque = self.steps.iter().filter(|step| matches!(step.op, Replay::Opaque(..)));
        let outputs = opaque.clone().flat_map(|step| &step.outputs).map(|(_, output)| output);
        let dtypes = opaque.flat_map(|step| &step.inputs).chain(outputs).map(Tensor::dtype);
        let floats = dtypes.filter(|dtype| dtype.is_inexact());
        floats.map(|dtype| dtype.epsilon_and_largest().0).fold(f64::EPSILON, f64::max)
    }

    /// The output in f64 on the CPU, had `source` held `replacement`.
    pub fn replay_in_f64(&self, source: &Tensor, replacement: Tensor) -> Tensor {
        let mut values = self.sources.clone();
        values.insert(source.plain().address(), replacement);
        for Step { op, inputs: originals, outputs, .. } in &self.steps {
            let inputs =
                Vec::from_iter(originals.iter().map(|input| values[&input.address()].clone()));
            let results = op.in_f64(&inputs, originals);
            values.extend(outputs.iter().map(|(at, own)| (own.address(), results[*at].clone())));
        }
        values[&self.output.address()].clone()
    }
}

fn widened(array: &Array) -> Array {
    array.to_device(&Device::cpu()).cast(array.dtype().with_floats_as(DType::F64))
}

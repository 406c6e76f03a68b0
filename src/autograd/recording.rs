//! Recording the ops that a closure runs, to replay them on other values.
//!
//! The recorder sits below every level. It sees plain tensors only, including those of any backward
//! pass or transform inside the closure.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Tensor;
use super::apply::arrays;
use super::node::Op;
use crate::tensor::{Array, precision, scoped};
use crate::{DType, Device, Precision};

struct Step {
    op: Op,
    precision: Precision,
    inputs: SmallVec<[Tensor; 3]>,
    output: Tensor,
}

type Steps = Rc<RefCell<Vec<Step>>>;

thread_local! {
    static RECORDER: Cell<Option<Steps>> = const { Cell::new(None) };
}

fn recorder() -> Option<Steps> {
    let steps = RECORDER.take();
    RECORDER.set(steps.clone());
    steps
}

pub(super) fn is_active() -> bool {
    recorder().is_some()
}

pub(super) fn note(op: impl FnOnce() -> Op, inputs: &[&Tensor], output: &Tensor) {
    if let Some(steps) = recorder() {
        let inputs = inputs.iter().copied().cloned().collect();
        steps.borrow_mut().push(Step {
            op: op(),
            precision: precision(),
            inputs,
            output: output.clone(),
        });
    }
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
        let recorded = Steps::default();
        let result = scoped(&RECORDER, Some(recorded.clone()), body);
        let (output, mut steps) = (result.core().clone(), recorded.take());

        let mut needed = FxHashSet::from_iter([output.identity()]);
        steps.reverse();
        steps.retain(|step| {
            let is_needed = needed.remove(&step.output.identity());
            needed.extend(step.inputs.iter().filter(|_| is_needed).map(Tensor::identity));
            is_needed
        });
        steps.reverse();
        let read = steps.iter().flat_map(|step| &step.inputs).chain([&output]);
        let sources = read.filter(|tensor| needed.remove(&tensor.identity()));
        let sources =
            sources.map(|tensor| (tensor.identity(), widened(tensor.array()).into())).collect();
        (result, Self { steps, output, sources })
    }

    pub fn uses(&self, precision: Precision) -> bool {
        self.steps.iter().any(|step| step.precision == precision)
    }

    /// The output in f64 on the CPU, had `source` held `replacement`.
    pub fn replay_in_f64(&self, source: &Tensor, replacement: Tensor) -> Tensor {
        let mut values = self.sources.clone();
        values.insert(source.core().identity(), replacement);
        for Step { op, inputs, output, .. } in &self.steps {
            let inputs: SmallVec<[_; 3]> =
                inputs.iter().map(|input| values[&input.identity()].clone()).collect();
            let value = match op {
                Op::Primitive(op) => {
                    op.run_in_f64(&arrays(&inputs.iter().collect::<Vec<_>>())).into()
                }
                Op::Fused(op) => op.define(&inputs),
            };
            values.insert(output.identity(), value);
        }
        values[&self.output.identity()].clone()
    }
}

fn widened(array: &Array) -> Array {
    let on_cpu = array.to_device(&Device::cpu());
    if array.dtype().is_float() { on_cpu.cast(DType::F64) } else { on_cpu }
}
